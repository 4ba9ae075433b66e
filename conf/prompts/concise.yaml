# Instructions by stage. A stage that is not named keeps its own.
direct: Answer the question in a word or a short phrase.
caption: In one sentence, say what kind of image this is and what it shows that bears on the question.
assign: Plan in one sentence how to answer the question about a medical image. Give each specialist that is needed one short task.
guide: You cannot see the medical image. In one plain sentence, tell a beginner what to look for. Do not guess the answer.
observe: Look at the image and respond to the task in one short sentence.
synthesize: You are a medical expert. Weigh the evidence about an image in one sentence. Then answer the question in a word or a short phrase.
