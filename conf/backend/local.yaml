# What every model that runs through transformers takes.
backend: local
name: null # A hub id or a folder.
revision: null # A hub commit, tag or branch.
device: auto # Or cuda, cuda:1, mps, cpu. all: spread the model over all GPUs.
dtype: auto # Or float32, bfloat16, float16. auto: 16 bits where that is faster and cannot overflow.
gpu_dtype: null # What auto means on a GPU.
bits: null # 8 or 4: round the language model's weights with bitsandbytes.
context: null # Tokens. null: what the model's config says.
batch_size: 192 # The most calls in one batch.
batching: auto # auto: continuous where the architecture allows. plain: padded batches through generate(). staged: those, a stage at a time.
processor: {} # Arguments for the model's processor.
chat_template: null # Jinja text, in place of the checkpoint's.
crop: false # true: let a processor such as LLaVA's cut the centre out of an image. false: the image is padded instead.
trust_remote_code: false # true: fetch and run the Python files that come with the model.
thinking: false # For models whose chat template can switch it, such as Qwen3 and SmolLM3. Raise max_tokens with it.
temperature: 0 # 0 is greedy. Above it, replies are sampled, and differ with `repeat`.
max_images: null # A question's images beyond this many are joined into one. null: 1 for LLaVA-1.5 and its kin, else any.
shortlist: null # For models too small to say which specialists are needed: see docs/models.md.
stop_after: null # End text with the first sentence or line that ends after this many tokens.
# Output tokens by stage. `answer` covers stages that give only an answer, `field` each output of a stage after its
# first, and `default` the rest. Add a baseline's stage with +, as in +model.max_tokens.ccot_answer=64.
max_tokens: {default: 1024, answer: null, field: null, caption: null, assign: null, guide: null, observe: null, synthesize: null}
