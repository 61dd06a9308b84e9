_target_: bones.builtin.CausalLM
# A folder, or a name on the model hub.
path: HuggingFaceTB/SmolLM2-135M-Instruct
max_new_tokens: 64
# The user's message, with {context} and {question}. null is ContextCite's.
template: null
