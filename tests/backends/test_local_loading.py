"""Loading local models: devices, precision, quantization, their own code, and formats that cannot work."""

import json
import os
import shutil
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import transformers
from PIL import Image

from backends.calls import Call, Picture, Turn
from backends.errors import StopRun, UserError
from backends.imaging.images import png_url
from backends.local import cpu, devices
from backends.local.continuous import ContinuousBatcher
from backends.local.encoders import embed_images, entailment
from backends.local.engine import LocalSettings, unload
from backends.local.loading import load_processor
from backends.local.memory import _SMALLER, check_memory
from backends.local.padded import PaddedBatcher
from backends.local.weights import model_folder
from eval.config import RunConfig
from eval.settings import compose
from tests.local_calls import at_once, by_generate, calls, engine
from tests.tiny_current import save_current

pytestmark = pytest.mark.slow
HELLO = Call((Turn("user", "Hello."),), 3)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    yield {name: save_current(name, tmp_path_factory.mktemp(name)) for name in ("qwen3", "gemma3", "llava_med")}
    unload()


def edited(source, folder, **changes):
    shutil.copytree(source, folder)
    file = Path(folder) / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))
    return str(Path(folder).absolute())


@pytest.mark.parametrize("bits", [8, 4])
def test_the_language_model_alone_is_quantized_and_answers(tiny, bits):
    rounded = engine(tiny["gemma3"], bits=bits)
    batcher = rounded.load()
    kinds = {name: type(own).__name__ for name, own in batcher.checkpoint.model.named_modules()}
    quantized = [name for name, kind in kinds.items() if kind in ("Linear8bitLt", "Linear4bit")]
    assert len(quantized) == 2 * 7 and all("language_model" in name for name in quantized)
    assert rounded.identity["bits"] == bits and "bits" not in engine(tiny["gemma3"]).identity
    call = calls(sees=True)[0]
    reference = engine(tiny["gemma3"], bits=bits, batching="plain").load().checkpoint
    assert isinstance(batcher, ContinuousBatcher)
    assert at_once(batcher, [call])[0].text == by_generate(reference, call)[0]


def test_a_missing_extra_is_named(tiny, monkeypatch):
    monkeypatch.setattr("backends.local.loading.find_spec", lambda name: name == "accelerate")
    with pytest.raises(StopRun, match="pip install bitsandbytes"):
        engine(tiny["qwen3"], bits=4).load()


def test_a_model_spread_over_devices_answers_alike_in_plain_batches(tiny, monkeypatch, tmp_path):
    """The CPU and a folder stand in for two GPUs. accelerate moves tensors between them in the same way."""

    load = transformers.AutoModelForCausalLM.from_pretrained

    def spread(folder, device_map, **arguments):
        assert device_map == "auto"
        parts = ("model.embed_tokens", "model.rotary_emb", "model.layers.0", "model.norm", "lm_head")
        places = dict.fromkeys(parts, "cpu") | {"model.layers.1": "disk"}
        return load(folder, device_map=places, offload_folder=tmp_path / "offload", **arguments)

    expected = engine(tiny["qwen3"]).reply(HELLO).text
    monkeypatch.setattr(transformers.AutoModelForCausalLM, "from_pretrained", spread)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    batcher = engine(tiny["qwen3"], device="all").load()
    assert isinstance(batcher, PaddedBatcher) and at_once(batcher, [HELLO])[0].text == expected
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(UserError, match="device=all is not available"):
        devices.choose_device("all")


@pytest.fixture
def one_old_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: including_emulation)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=16e9))


@pytest.mark.parametrize(
    ("config", "dtype"),
    [
        ({"model_type": "qwen3"}, "float16"),
        ({"model_type": "llava", "text_config": {"vocab_size": 32064}}, "float16"),
        ({"model_type": "qwen2_5_vl"}, "float32"),
        ({"model_type": "gemma2"}, "float32"),
        ({"model_type": "glm4"}, "float32"),
        ({"model_type": "gemma3", "text_config": {"hidden_size": 2560}}, "float32"),
        ({"model_type": "internvl", "text_config": {"model_type": "qwen2"}}, "float32"),
    ],
)
def test_without_bfloat16_only_models_that_stay_in_its_range_get_float16(config, dtype, one_old_gpu):
    Path("config.json").write_text(json.dumps(config))
    assert LocalSettings(".").pinned().dtype == dtype
    assert LocalSettings(".", dtype="float16").pinned().dtype == "float16"


@pytest.mark.parametrize(
    ("features", "dtype"),
    [
        ("avx512_bf16 amx_bf16", "bfloat16"),
        ("avx512_bf16 sse4a", "bfloat16"),
        ("avx512_bf16", "float32"),
        ("sse4a", "float32"),
    ],
)
def test_a_cpu_gets_its_faster_type_and_a_mac_bfloat16(features, dtype, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: dict.fromkeys(features.split(), True))
    assert [devices.choose_precision("auto", device) for device in ("cpu", "mps")] == [dtype, "bfloat16"]


@pytest.mark.parametrize("device", ["cuda:7", "cuda:1", "cuda:x", "gpu", "mps"])
def test_a_device_that_is_not_there_is_refused_before_any_download(device, one_old_gpu):
    with pytest.raises(UserError, match=f"device={device} is not available.*cuda:0"):
        engine("nobody/nothing", device=device)


def test_models_that_cannot_fit_are_refused_before_their_weights_download(tiny, tmp_path, monkeypatch, one_old_gpu):
    snapshot = Path(edited(tiny["qwen3"], "a" * 40, dtype="bfloat16"))
    (snapshot / "model.safetensors").unlink()
    listed = [SimpleNamespace(path=name, size=7e9) for name in ("model.safetensors", "consolidated.safetensors")]
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_, **__: str(snapshot / "config.json"))
    monkeypatch.setattr("huggingface_hub.list_repo_tree", lambda *_, **__: listed)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=8e9))
    large = LocalSettings("someone/large", device="cpu", dtype="float32")
    with pytest.raises(
        UserError, match=r"need 9\.2 GB, and this machine has 8\.0\. Try model=smolvlm llm=smollm_small"
    ):
        check_memory([large])
    check_memory([replace(large, bits=4), replace(large, device="cuda")])
    with pytest.raises(UserError, match="need 16.2 GB, and device=cuda:0 has 16.0.*bits"):
        check_memory([replace(large, device="cuda", batching="plain")])


@pytest.mark.parametrize(("size", "words"), _SMALLER.items())
def test_the_settings_that_a_small_machine_is_offered_fit_it(size, words, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=size + 1))
    float32 = [f"{role}.{word}" for role in ("model", "llm") for word in ("dtype=float32", "device=cpu")]
    default, offered = (compose(RunConfig, [*own, *float32]) for own in ([], words.split()))
    with pytest.raises(UserError, match=f"Try {words},"):
        check_memory([default.model, default.llm])
    check_memory([offered.model, offered.llm])


@pytest.mark.parametrize(
    ("listed", "hidden", "warned"),
    [("GPU 0: Tesla T4 (UUID: GPU-1)", False, True), ("GPU 0: Tesla T4", True, False), ("No devices", False, False)],
)
def test_a_gpu_that_torch_cannot_use_is_reported_once(listed, hidden, warned, tmp_path, monkeypatch, caplog):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{listed}'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "" if hidden else "0")
    for backend, name in (
        (torch.cuda, "is_available"),
        (torch.cuda, "device_count"),
        (torch.backends.mps, "is_available"),
    ):
        monkeypatch.setattr(backend, name, lambda: 0)
    devices._warn_of_idle_gpu.cache_clear()
    assert devices.choose_device("cpu") == "cpu" and not caplog.text
    assert devices.choose_device() == devices.choose_device() == "cpu"
    assert caplog.text.count("GPU that torch cannot use") == warned


def test_a_hub_models_own_code_is_fetched_only_when_trusted(tiny, tmp_path, monkeypatch):
    auto_map = {"AutoConfig": "configuration_own.Own", "AutoModelForCausalLM": "modeling_own.OwnModel"}
    hub = Path(edited(tiny["qwen3"], "hub", model_type="own", auto_map=auto_map))
    (hub / "configuration_own.py").write_text(
        "from transformers import Qwen3Config\nclass Own(Qwen3Config):\n    model_type = 'own'\n"
    )
    (hub / "modeling_own.py").write_text(
        "from transformers import Qwen3ForCausalLM\nfrom .configuration_own import Own\n"
        "class OwnModel(Qwen3ForCausalLM):\n    config_class = Own\n"
    )
    snapshot, downloads = tmp_path / "snapshots" / ("a" * 40), []

    def download(name, revision, allow_patterns, ignore_patterns):
        snapshot.mkdir(parents=True, exist_ok=True)
        downloads.append(name)
        for file in hub.iterdir():
            if any(fnmatch(file.name, pattern) for pattern in allow_patterns):
                shutil.copy(file, snapshot)
        return str(snapshot)

    config = snapshot / "config.json"
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, **__: str(config))
    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_, **__: config.exists() and str(config))
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.syspath_prepend(tmp_path / "modules")
    with pytest.raises(StopRun, match="trust_remote_code=true"):
        engine("someone/own").load()
    assert not list(snapshot.glob("*.safetensors"))
    assert not list(model_folder("someone/own").glob("*.py"))
    trusted = engine("someone/own", trust_remote_code=True)
    assert trusted.reply(HELLO).text == engine(tiny["qwen3"]).reply(HELLO).text
    assert type(trusted.load().checkpoint.model).__name__ == "OwnModel"
    downloads.clear()
    assert model_folder("someone/own", code=True) == snapshot and not downloads


@pytest.mark.parametrize(
    ("config", "advice"),
    [
        ({"model_type": "llava_mistral", "mm_vision_tower": "openai/clip-vit-large-patch14-336"}, "model=llava_med"),
        ({"model_type": "llava", "mm_vision_tower": "openai/clip-vit-large-patch14-336"}, "model=llava "),
        ({"model_type": "internvl_chat", "auto_map": {}}, "ends in -HF"),
    ],
)
def test_original_formats_point_to_their_conversions(tiny, config, advice):
    with pytest.raises(StopRun, match=advice) as caught:
        engine(edited(tiny["qwen3"], "original", **config)).load()
    assert "upgrade" not in str(caught.value)


def test_weights_that_a_checkpoint_lacks_stop_the_run(tiny):
    with pytest.raises(StopRun, match="lack 8 weights"):
        engine(edited(tiny["qwen3"], "biased", attention_bias=True)).reply(HELLO)
    with pytest.raises(StopRun, match="as a judge.*lack 1 weights"):
        entailment([("Yes", "No")], tiny["qwen3"], None, "cpu", "float32")


@pytest.mark.parametrize("size", [(90, 40), (31, 64), (48, 48)])
def test_llava_gets_the_whole_image_padded_as_it_was_trained(tiny, size):
    image = Image.effect_noise(size, 60).convert("RGB")
    call = Call((Turn("user", "What?", (Picture(png_url(image).partition(",")[2]),)),), 2)
    padded, cropped = (engine(tiny["llava_med"], processor={"patch_size": 14}, crop=crop) for crop in (False, True))
    sizes = {"size": {"shortest_edge": 56}, "crop_size": {"height": 56, "width": 56}}
    for model, pads in ((padded, True), (cropped, False)):
        right = transformers.LlavaImageProcessorPil(**sizes, do_pad=pads)(image, return_tensors="pt")["pixel_values"]
        assert torch.equal(model.load().checkpoint.tensors([call])["pixel_values"], right)
    assert padded.identity == cropped.identity | {"padded": True} and "padded" not in engine(tiny["gemma3"]).identity


def test_an_image_encoder_sees_the_edges_too(tmp_path):
    config = transformers.Dinov2Config(hidden_size=8, num_hidden_layers=1, num_attention_heads=1)
    for part in (transformers.Dinov2Model(config), transformers.BitImageProcessor()):
        part.save_pretrained(tmp_path / "encoder")
    clear, marked = Image.new("L", (200, 100)), Image.new("L", (200, 100))
    marked.paste(255, (0, 0, 30, 100))
    first, second = embed_images(str(tmp_path / "encoder"), [clear, marked])
    assert first @ second < 0.9999


def test_other_weights_with_the_same_sizes_and_dates_are_another_model(tiny):
    name = edited(tiny["qwen3"], "tuned")
    file, first = Path(name) / "model.safetensors", engine(name)
    weights, dates, reply = file.read_bytes(), file.stat(), first.reply(HELLO)

    def saved(contents):
        file.unlink()
        file.write_bytes(contents)
        os.utime(file, ns=(dates.st_atime_ns, dates.st_mtime_ns))
        return engine(name)

    second = saved(weights[:-8000] + bytes(8000))
    assert second.identity != first.identity and second.reply(HELLO).confidence != reply.confidence
    assert saved(weights).identity == first.identity


def test_images_are_resized_by_pillow_although_torchvision_is_there():
    folder = model_folder("HuggingFaceTB/SmolVLM-256M-Instruct")
    one_tile = {"do_image_splitting": False, "size": {"longest_edge": 512}}
    ours = load_processor(folder, True, one_tile).image_processor
    pillow = transformers.Idefics3ImageProcessorPil.from_pretrained(folder, **one_tile)
    image = Image.effect_noise((50, 40), 60).convert("RGB")
    assert torch.equal(*(own([image], return_tensors="pt")["pixel_values"] for own in (ours, pillow)))


@pytest.mark.parametrize("change", ["none", "missing", "other result"])
def test_private_operators_are_used_only_while_they_work(tiny, change, monkeypatch):
    if not torch.backends.mkldnn.is_available() or torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        pytest.skip("this processor gains nothing by packing")
    stand_ins = {"missing": None, "other result": lambda inputs, *_: inputs.new_zeros(1, 3, 24)}
    if change != "none":
        monkeypatch.setattr(torch.ops.mkldnn, "_linear_pointwise", stand_ins[change])
    monkeypatch.setattr(cpu, "_can_pack", cpu._can_pack.__wrapped__)
    assert isinstance(engine(tiny["qwen3"], context=len(change)).load().checkpoint.model.lm_head, cpu.PackedLinear) == (
        change == "none"
    )
