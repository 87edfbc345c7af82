from hydra import compose, initialize_config_dir
from hydra.core.config_store import ConfigStore
from hypothesis import given
from hypothesis import strategies as st

from sweep.config import CONF, read_settings
from sweep.plan import _most_cases, count_cases, fields, likely_contenders, make_plan
from sweep.schema import Schema
from sweep.shapes.mnk import read_mnk
from tests.helpers import problem


def settings(*overrides):
    ConfigStore.instance().store("schema", Schema)
    with initialize_config_dir(str(CONF), version_base="1.3"):
        return read_settings(compose("config", list(overrides)))


def layers(*overrides):
    return {use.label: (*p[5:9], use.calls) for p, use in make_plan(settings(*overrides)).items()}


def test_llama8b_has_the_published_shapes():
    assert layers("routine=bmm_bf16", "shapes=llama8b", "tokens=16") == {
        "qkv": (1, 16, 6144, 4096, 32),
        "o": (1, 16, 4096, 4096, 32),
        "gate_up": (1, 16, 28672, 4096, 32),
        "down": (1, 16, 4096, 14336, 32),
        "lm_head": (1, 16, 128256, 4096, 1),
        "attn_scores": (8, 64, 4096, 128, 32),
        "attn_values": (8, 64, 128, 4096, 32),
    }


def test_quantised_presets_and_their_options():
    def kinds(*overrides):
        return [(*p[1:4], *p[11:14]) for p in make_plan(settings("mnk=8x8x8", *overrides))]

    assert kinds("routine=[mm_mxfp4,bmm_fp8]") == [("mxfp4", "bf16", "bf16", 1, 0, 0), ("fp8", "fp8", "bf16", 1, 0, 0)]
    assert kinds("routine=mm_fp4", "dtype=nvfp4", "out_dtype=fp4") == [("nvfp4", "nvfp4", "fp4", 1, 0, 0)]
    options = "preshuffle=[false,true]", "fast_accum=[false,true]", "quantize_act=[false,true]"
    assert [len(kinds(f"dtype={name}", *options)) for name in ("bf16", "mxfp4", "fp8_block")] == [1, 4, 8]


def test_rates_count_packed_bytes_scales_and_batch():
    assert problem(3, 256, 640, "fp8_block", batch=2).bytes == 2 * (3 * 660 + 256 * 640 + 2 * 5 * 4 + 3 * 256 * 2)
    assert problem(3, 7, 33, "nvfp4", "fp4", act="fp4", quantize_act=True).bytes == 3 * 66 + 7 * 20 + 4 + 3 * 4


def test_the_projections_hold_each_models_parameters():
    # In billions, with the embedding once more unless it is tied to lm_head.
    for model, tied, published in [("1b", 1, 1.24), ("8b", 0, 8.03), ("70b", 0, 70.55), ("405b", 0, 405.85)]:
        found = layers(f"shapes=llama{model}", "tokens=1")
        weights = sum(n * k * calls for _, _, n, k, calls in [*found.values(), *[found["lm_head"]] * (1 - tied)])
        assert round(weights / 1e9, 2) == published


def test_more_gpus_than_kv_heads_copy_them():
    assert layers("shapes=llama70b", "tokens=1", "tp=16")["qkv"][2] == (4 + 2) * 128


def test_mnk_takes_the_place_of_the_default_and_adds_to_a_named_set():
    assert set(layers("mnk=8x8x8")) == {"mnk"}
    assert set(layers("mnk=8x8x8", "shapes=square")) == {"mnk", "square"}


def test_duplicates_merge():
    assert len(make_plan(settings("routine=[mm,mm_bf16]", "mnk=[8x8x8,8X8X8,1x8x8x8]"))) == 1


def test_ids_never_change():
    assert problem(16, 4096, 4096).id == "f565db8f11c5f979"


@given(st.lists(st.integers(1, 2**31 - 1), min_size=3, max_size=4), st.sampled_from(["x", "X", " × ", "*"]))
def test_a_written_shape_reads_back(sizes, sign):
    assert list(read_mnk("mnk", sign.join(map(str, sizes)))) == [None, *sizes][-4:]


def test_the_count_before_expanding_is_never_too_low():
    for overrides in (["routine=[mm,bmm]", "batch=[1,2]", "context=[64,999]"], ["shapes=[square,llama1b]", "tp=[1,2]"]):
        chosen = settings(*overrides)
        plan = make_plan(chosen)
        cases = count_cases(plan, fields(chosen, plan, likely_contenders(chosen, "cuda")))
        assert cases <= _most_cases(chosen) <= 2 * cases
