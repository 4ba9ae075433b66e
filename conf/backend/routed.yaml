# What every model that is routed through LiteLLM takes. Keys come from the provider's environment variable.
backend: routed
name: null # A LiteLLM model string.
api_base: null # A server to use in place of the provider's, as in http://127.0.0.1:8000/v1.
chat_completions: false # Send api_base OpenAI's chat completions, also where the provider has a protocol of its own.
always_needs_key: false # Whether a missing key is an error even with api_base.
temperature: 0 # 0 is greedy. A model that refuses it is sampled, and the run says so.
max_images: null # More images than this in one call are joined into one.
takes_images: false # true: the model takes images, although LiteLLM's list does not say so.
send_burned_in: false # Allow sending off this machine a DICOM file whose BurnedInAnnotation is YES.
answers_as: null # The name that the provider must return. null: the first that it returns. any: a run may mix models.
seed: null
params: {} # Further arguments for the provider, as in +llm.params.top_p=0.9.
input_price: null # US dollars for a million tokens. null: LiteLLM's price list, else unknown.
output_price: null
timeout: 180 # Seconds for one request.
retries: 7
backoff: 0.5 # Seconds before the first retry. Each further wait doubles.
max_wait: 60 # The longest wait, whatever Retry-After asks for.
rpm: null # Requests a minute to this provider, all roles together.
max_in_flight: null # Requests at a time to this provider.
field_by_field: false # Ask for each output by itself, for models too small to follow a layout.
# Output tokens by stage. `answer` covers stages that give only an answer, `field` each output of a stage after its
# first, and `default` the rest. Add a baseline's stage with +, as in +model.max_tokens.ccot_answer=64.
max_tokens: {default: 1024, answer: null, field: null, caption: null, assign: null, guide: null, observe: null, synthesize: null}
