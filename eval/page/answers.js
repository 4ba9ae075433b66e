const fixed = (value, places = 1) => (value == null ? "–" : value.toFixed(places));
const SIGNS = { right: "✓", wrong: "✗" };
const mark = (status, text = SIGNS[status] ?? status) =>
  status && el("span", { class: `mark ${status.replace(" ", "-")}`, title: status }, text);

const STAGE_NAMES = {
  survey: "Looking through the study", survey_slide: "Looking through the slide", caption: "Description of the image",
  assign: "Tasks for the specialists", guide: "What to look for", observe: "Finding", synthesize: "Conclusion",
  first_look: "First look", direct: "Direct answer", blind: "Answer without the image",
};
const FLAGS = { cached: "an earlier reply, reused", truncated: "cut off at its length limit", shortened: "its material was shortened" };

function stepView(step, prompt) {
  const name = STAGE_NAMES[step.stage] ?? step.stage;
  const facts = [{ llm: "text model", mllm: "vision model" }[step.role] ?? step.role, `${fixed(step.seconds)} s`, ...step.flags.map((flag) => FLAGS[flag])];
  return el("div", { class: step.role === "mllm" ? "step mllm" : "step" },
    el("b", {}, step.specialist ? `${name} (${step.specialist}) ` : `${name} `),
    el("small", {}, facts.join(" · ")), " ",
    step.outcome !== "ok" && mark("failed", step.outcome.replace("_", " ")),
    el("pre", {}, step.reply),
    step.note && el("p", { class: "soft" }, step.note),
    el("details", {}, el("summary", {}, "Prompt"), el("pre", {}, prompt),
      el("small", {}, `Stage ${step.stage}: ${step.input_tokens} tokens read, ${step.output_tokens} written`)));
}

// The answer whose images stand for the question's: its own, and at hand.
function leading(answers) {
  const own = answers.filter((answer) => !answer.swapped);
  return (own.length ? own : answers).find((answer) => answer.images.some((image) => image.pictures.length)) ?? own[0] ?? answers[0];
}

function imageFacts(answer) {
  return answer.images.map(({ name, about }, at) => {
    const title = answer.swapped ? "Another question's image" : answer.images.length > 1 ? `Image ${at + 1}` : "Image";
    return fact(title, [name, about].filter(Boolean).join("; "));
  });
}

// What sets this answer's view of the question apart, and its stages.
function workView(answer, lead, question) {
  const pictures = (own) => JSON.stringify(own.images.map((image) => image.pictures));
  const apart = answer.seen !== false && answer !== lead &&
    (answer.swapped || (pictures(answer) !== pictures(lead) && answer.images.some((image) => image.pictures.length)));
  return [
    answer.seen === false && el("p", { class: "soft" }, "No model saw the image for this answer."),
    apart && [picturesView(answer.images, "The image behind this answer"), imageFacts(answer)],
    answer.options !== question.options && fact("Options as given", answer.options),
    fact("Whole reply", answer.whole),
    fact("Rationale", answer.rationale),
    answer.steps.map((step, at) => stepView(step, answer.prompts[at])),
    answer.outputs.map(([name, value]) => fact(name, value)),
    fact("Judge", answer.verdict),
    answer.cause && el("details", { class: "soft" }, el("summary", {}, "Technical cause"), el("pre", {}, answer.cause)),
  ];
}

function citedView({ label, cases }) {
  const cards = cases.map((own) => el("div", {},
    own.pictures.length > 0 && picturesView([own], "A solved case's image"),
    el("p", {}, own.question, " ", el("b", {}, own.answer)),
    el("small", {}, `${own.id} · nearness ${fixed(own.nearness, 2)}`)));
  return cases.length > 0 && [el("h3", {}, `Solved cases cited by ${label}`), el("div", { class: "cited" }, cards)];
}

function caseView(question, answers, lead, top) {
  const description = answers.some((answer) => answer.seen) ? "The image that the model was shown" : "The question's image";
  const named = lead.images[0].name || lead.images[0].pictures.length > 0;
  return el("div", { class: "case" },
    el("div", { class: "pinned" }, top, named && picturesView(lead.images, description), el("h2", {}, question.question)),
    el("div", {},
      fact("Options", question.options), fact("Reference", question.reference), fact("Also right", question.alternatives),
      fact("History", question.context)),
    el("div", { class: "further" }, answers.map(citedView),
      Object.entries(question.extra).map(([name, value]) => fact(name, value)), imageFacts(lead)));
}
