"""Randomly initialised models of each architecture, with their kinds of template and special tokens."""

import json
from functools import cache
from pathlib import Path

import tokenizers
import torch
import transformers as hf

_CORPUS = [
    "Say what you know about the lung in this picture. Question: Which organ is shown? Answer: A B C Yes No 1 10",
    "You are a medical expert in radiology, anatomy and pathology. Describe the image, and give a specialist a task.",
    "user assistant Rationale: the liver is normal, with no lesion. Look at these findings, then answer the question.",
    *("\n" * count for count in (2, 3, 4)),
]
_CHATML = (
    "{% for turn in messages %}<|im_start|>{{ turn['role'] }}\n{% if turn['content'] is string %}{{ turn['content'] }}"
    "{% else %}{% for part in turn['content'] %}{{ 'IMAGE' if part['type'] == 'image' else part['text'] }}{% endfor %}"
    "{% endif %}<|im_end|>\n{% endfor %}<|im_start|>assistant\n{{ '' }}"
)
_HYBRID = "{% if enable_thinking is defined and not enable_thinking %}{{ '<think>\n\n</think>\n\n' }}{% endif %}"
_QWEN_TOKENS = ["<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"]
# Large initial weights make each token depend on all that came before it.
_SMALL = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
_VISION = {**_SMALL, "image_size": 32, "patch_size": 8, "initializer_range": 0.3}
_SIDE = {"height": 32, "width": 32}


@cache
def _trained(style):
    if style == "bytes":
        tokenizer = tokenizers.ByteLevelBPETokenizer()
        tokenizer.train_from_iterator(_CORPUS, min_frequency=1, show_progress=False)
    else:
        tokenizer = tokenizers.SentencePieceBPETokenizer()
        letters = [chr(code) for code in (10, *range(33, 127))]
        tokenizer.train_from_iterator(_CORPUS, min_frequency=1, initial_alphabet=letters, show_progress=False)
    return tokenizer.to_str()


def small_tokenizer(special=(), style="bytes", ending="", **named):
    """`ending` is what the chat template adds after it has opened the model's turn."""
    tokenizer = hf.TokenizersBackend(
        tokenizer_object=tokenizers.Tokenizer.from_str(_trained(style)),
        eos_token="<|im_end|>",
        pad_token="<pad>",
        extra_special_tokens=named,
        chat_template=_CHATML + ending,
    )
    tokenizer.add_tokens(["<|im_start|>", *special], special_tokens=True)
    return tokenizer


def _text(tokenizer, **more):
    ids = {"eos_token_id": tokenizer.eos_token_id, "pad_token_id": tokenizer.pad_token_id, "bos_token_id": None}
    sizes = {"vocab_size": len(tokenizer), "num_key_value_heads": 2, "max_position_embeddings": 4096}
    return {**_SMALL, **ids, **sizes, "initializer_range": 0.3, **more}


def _template(image):
    return _CHATML.replace("IMAGE", image)


def _plain(image):
    """Its generation prompt stops short of the space that comes before a reply."""
    parts = f"{{% for part in turn.content %}}{{{{ '{image}' if part.type == 'image' else part.text }}}}{{% endfor %}}"
    return "{% for turn in messages %}{{ turn.role }}: " + parts + "{{ '\n' }}{% endfor %}assistant:"


def qwen3(tokenizer=None):
    if tokenizer is None:
        tokenizer = small_tokenizer(ending=_HYBRID)
        tokenizer.add_tokens(["<think>", "</think>"])
    return hf.Qwen3ForCausalLM(hf.Qwen3Config(**_text(tokenizer, head_dim=16))), tokenizer


def smollm3():
    tokenizer = small_tokenizer(["<think>", "</think>"], ending=_HYBRID)
    tokenizer.chat_template = "Today Date: {{ strftime_now('%d %B %Y') }}\n" + tokenizer.chat_template
    config = hf.SmolLM3Config(**_text(tokenizer, no_rope_layer_interval=2, use_cache=False))
    return hf.SmolLM3ForCausalLM(config), tokenizer


def glm():
    """The rest of the line with the role is for metadata, such as a tool's name."""
    tokenizer = small_tokenizer(["<|user|>", "<|assistant|>"])
    tokenizer.chat_template = (
        "{% for turn in messages %}<|{{ turn.role }}|>\n{{ turn.content }}{% endfor %}<|assistant|>"
    )
    return hf.GlmForCausalLM(hf.GlmConfig(**_text(tokenizer, head_dim=8))), tokenizer


def _qwen_vl(family, rope, patch, vision):
    tokenizer = small_tokenizer(_QWEN_TOKENS)
    names = ("vision_start_token_id", "vision_end_token_id", "image_token_id", "video_token_id")
    config = getattr(hf, f"{family}Config")(
        text_config=_text(tokenizer, rope_parameters={"rope_type": "default", "rope_theta": 100.0, **rope}, head_dim=8),
        vision_config={"depth": 2, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2, "out_hidden_size": 32}
        | {"patch_size": patch, "initializer_range": 0.3, **vision},
        **dict(zip(names, tokenizer.convert_tokens_to_ids(_QWEN_TOKENS), strict=True)),
    )
    processor = getattr(hf, f"{family}Processor")(
        hf.Qwen2VLImageProcessor(patch_size=patch, size={"shortest_edge": 64 * patch**2, "longest_edge": 2**24}),
        tokenizer,
        hf.Qwen2VLVideoProcessor() if family == "Qwen2_5_VL" else hf.Qwen3VLVideoProcessor(),
        chat_template=_template("<|vision_start|><|image_pad|><|vision_end|>"),
    )
    return getattr(hf, f"{family}ForConditionalGeneration")(config), processor


def qwen2_5_vl():
    return _qwen_vl("Qwen2_5_VL", {"mrope_section": [2, 1, 1]}, 14, {"fullatt_block_indexes": [1], "window_size": 56})


def qwen3_vl():
    vision = {"deepstack_visual_indexes": [0, 1], "num_position_embeddings": 16}
    return _qwen_vl("Qwen3VL", {"mrope_section": [2, 1, 1], "mrope_interleaved": True}, 16, vision)


def internvl():
    named = {"start_image_token": "<img>", "end_image_token": "</img>", "context_image_token": "<IMG_CONTEXT>"}
    tokenizer = small_tokenizer(video_token="<video>", **named)
    config = hf.InternVLConfig(
        vision_config=hf.InternVLVisionConfig(**_VISION),
        text_config=hf.Qwen3Config(**_text(tokenizer, head_dim=8)),
        image_token_id=tokenizer.context_image_token_id,
        image_seq_length=4,
    )
    processor = hf.InternVLProcessor(
        hf.GotOcr2ImageProcessor(size=_SIDE),
        tokenizer,
        hf.InternVLVideoProcessor(),
        image_seq_length=4,
        chat_template=_template("<IMG_CONTEXT>\n"),
    )
    return hf.InternVLForConditionalGeneration(config), processor


def gemma3():
    """Its window is shorter than the prompts, and shorter than an image."""
    named = {"boi_token": "<start_of_image>", "eoi_token": "<end_of_image>", "image_token": "<image_soft_token>"}
    tokenizer = small_tokenizer(["<unused94>", "<unused95>"], **named)
    # bitsandbytes' kernel for newer CPUs needs rows of 64.
    layers = {"hidden_size": 64, "layer_types": ["sliding_attention", "full_attention"], "sliding_window": 12}
    config = hf.Gemma3Config(
        text_config=_text(tokenizer, head_dim=16, query_pre_attn_scalar=24, tie_word_embeddings=False, **layers),
        vision_config=_VISION,
        mm_tokens_per_image=16,
        initializer_range=0.3,
        boi_token_index=tokenizer.boi_token_id,
        eoi_token_index=tokenizer.eoi_token_id,
        image_token_index=tokenizer.image_token_id,
        tie_word_embeddings=False,
    )
    model = hf.Gemma3ForConditionalGeneration(config)
    torch.nn.init.normal_(model.model.multi_modal_projector.mm_input_projection_weight)  # It starts as zeros.
    images = hf.Gemma3ImageProcessor(size=_SIDE)
    return model, hf.Gemma3Processor(images, tokenizer, _template("<start_of_image>"), image_seq_length=16)


def llava_onevision():
    tokenizer = small_tokenizer(image_token="<image>", video_token="<video>")
    grids = {"image_grid_pinpoints": [[32, 32], [32, 64], [64, 32], [64, 64]]}
    config = hf.LlavaOnevisionConfig(
        vision_config=hf.SiglipVisionConfig(**_VISION, vision_use_head=False),
        text_config=hf.Qwen2Config(**_text(tokenizer)),
        image_token_index=tokenizer.image_token_id,
        video_token_index=tokenizer.video_token_id,
        **grids,
    )
    processor = hf.LlavaOnevisionProcessor(
        hf.LlavaOnevisionImageProcessor(size=_SIDE, **grids),
        tokenizer,
        hf.LlavaOnevisionVideoProcessor(),
        num_image_tokens=16,
        vision_feature_select_strategy="full",
        chat_template=_template("<image>"),
    )
    return hf.LlavaOnevisionForConditionalGeneration(config), processor


def pixtral():
    tokenizer = small_tokenizer(["[IMG]", "[IMG_BREAK]", "[IMG_END]"])
    config = hf.LlavaConfig(
        vision_config=hf.PixtralVisionConfig(**_VISION | {"image_size": 64}, head_dim=8),
        text_config=hf.MistralConfig(**_text(tokenizer, sliding_window=None)),
        image_token_index=tokenizer.convert_tokens_to_ids("[IMG]"),
        vision_feature_select_strategy="full",
        vision_feature_layer=-1,
    )
    images = hf.PixtralImageProcessor(size={"longest_edge": 64}, patch_size={"height": 8, "width": 8})
    processor = hf.PixtralProcessor(images, tokenizer, patch_size=8, chat_template=_template("[IMG]"))
    return hf.LlavaForConditionalGeneration(config), processor


def llava_med():
    """LLaVA with a Mistral decoder and a SentencePiece tokenizer. Some conversions lack the patch size."""
    tokenizer = small_tokenizer(style="sentencepiece", image_token="<image>")
    config = hf.LlavaConfig(
        vision_config=hf.CLIPVisionConfig(**_VISION | {"image_size": 56, "patch_size": 14}),
        text_config=hf.MistralConfig(**_text(tokenizer, sliding_window=40)),
        image_token_index=tokenizer.image_token_id,
    )
    images = hf.CLIPImageProcessor(size={"shortest_edge": 56}, crop_size={"height": 56, "width": 56})
    processor = hf.LlavaProcessor(images, tokenizer, chat_template=_template("<image>\n"))
    return hf.LlavaForConditionalGeneration(config), processor


def llava():
    """With Llama's kind of tokenizer, which puts a space only before the first word of a text."""
    trained = json.loads(_trained("sentencepiece"))["model"]
    vocabulary = trained["vocab"] | {"<s>": len(trained["vocab"]), "</s>": len(trained["vocab"]) + 1}
    tokenizer = hf.LlamaTokenizer(
        vocabulary,
        [tuple(pair) for pair in trained["merges"]],
        add_bos_token=True,
        extra_special_tokens={"image_token": "<image>"},
    )
    text = hf.LlamaConfig(**_text(tokenizer))
    config = hf.LlavaConfig(
        vision_config=hf.CLIPVisionConfig(**_VISION), text_config=text, image_token_index=tokenizer.image_token_id
    )
    images = hf.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=_SIDE)
    counting = {"patch_size": 8, "vision_feature_select_strategy": "default", "num_additional_image_tokens": 1}
    processor = hf.LlavaProcessor(images, tokenizer, chat_template=_plain("<image>"), **counting)
    return hf.LlavaForConditionalGeneration(config), processor


def deepseek_vl():
    """The 7B model has a second, high-resolution tower. Its conversion keeps Llama's end token, 2."""
    tokenizer = small_tokenizer(image_token="<image_placeholder>")
    layers = {"num_hidden_layers": 2, "num_attention_heads": 4, "window_size": 2, "global_attn_indexes": [1]}
    high = hf.SamVisionConfig(hidden_size=32, output_channels=8, image_size=64, patch_size=8, mlp_dim=32, **layers)
    config = hf.DeepseekVLHybridConfig(
        text_config=hf.LlamaConfig(**_text(tokenizer, eos_token_id=2, max_position_embeddings=16384)),
        vision_config=hf.SiglipVisionConfig(**_VISION),
        high_res_vision_config=high,
        image_token_id=tokenizer.image_token_id,
    )
    images = hf.DeepseekVLHybridImageProcessor(size=_SIDE, high_res_size={"height": 64, "width": 64})
    template = _plain("<image_placeholder>")
    processor = hf.DeepseekVLHybridProcessor(images, tokenizer, chat_template=template, num_image_tokens=16)
    return hf.DeepseekVLHybridForConditionalGeneration(config), processor


CURRENT = {
    build.__name__: build
    for build in (
        *(qwen3, smollm3, glm),
        *(llava, llava_med, deepseek_vl, qwen2_5_vl, qwen3_vl, internvl, gemma3, llava_onevision, pixtral),
    )
}


def save_current(architecture, folder, dtype=torch.float32, **arguments):
    torch.manual_seed(0)
    model, processor = CURRENT[architecture](**arguments)
    for part in (model.to(dtype), processor):
        part.save_pretrained(folder)
    if architecture == "qwen2_5_vl":  # The hub's file has these older names, which overrule `size`.
        file = Path(folder) / "processor_config.json"
        settings = json.loads(file.read_text())
        settings["image_processor"] |= {"min_pixels": 3136, "max_pixels": 12845056}
        file.write_text(json.dumps(settings))
    return str(folder)
