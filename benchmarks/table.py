"""What is compared: each row's program, size, peers and targets. Needs no PyTorch."""

import fnmatch
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

KILN = "kiln"
HALF_ZEROS = "kiln, half zeros"
STREAM = "stream"
READ = "read weights"
BARE = "kiln, norm and bare GEMM"
INT4 = "kiln, int4"
COMPILE = "torch.compile"
EAGER = "eager"
# The fastest contender that is neither Kiln nor a floor.
FASTEST = "fastest peer"

# Each section's title, and what its rows' labels say.
SECTIONS = {
    "block": ("The FP8 feed-forward block of Llama-3-8B", "M"),
    "models": ("The FP8 block at other models' sizes", "d x h / M"),
    "int4": ("The feed-forward block of Llama-3-8B with int4 weights", "layout / M"),
    "formats": ("That block in the other formats of 4 bits, arranged", "format / M"),
    "qkv": ("From a layer's input to q and the paged cache", "model / M"),
    "heads": ("The ops around attention without a GEMM, on 16384 rows", "entry"),
    "swiglu": ("SwiGLU in 16 bits, K = 4096 and N = 14336", "M"),
    "product": ("One blockwise FP8 product", "M x K x N"),
    "linear": ("An FP8 linear layer with its quantizer, M = 1024", "scales"),
    "norm": ("RMSNorm", "shape"),
    "quant": ("The blockwise quantizers on M x 4096", "quantizer / M"),
    "fused": ("Quantization fused into its producer", "entry / shape"),
    "narrow": ("The narrow formats' quantizers on 32768 x 4096", "entry"),
    "training": ("Training", "work"),
    "unseen-block": ("The FP8 block at further models' sizes", "model / M"),
    "unseen-swiglu": ("SwiGLU in bf16 at further models' sizes", "model / M"),
    "unseen-rows": ("Norms and quantizers at further models' sizes", "model / entry / M"),
}

QUANTIZERS = (
    "act_quant_lhs",
    "act_quant_rhs",
    "act_quant_transposed_lhs",
    "weight_quant_rhs",
    "weight_quant_transposed_rhs",
)


@dataclass(frozen=True)
class Program:
    """A source file, with `--shape` for each argument whose size is not the file's own."""

    source: str
    prefix: str = ""
    shapes: tuple[str, ...] = ()
    # In place of the one that build.py is given.
    target: str = ""

    @property
    def stem(self) -> str:
        return self.prefix + Path(self.source).stem


@dataclass(frozen=True)
class Target:
    """`subject` is at least `ratio` times as fast as `peer`."""

    peer: str
    ratio: float
    within_noise: bool = False
    subject: str = KILN
    # Compares the peak of memory in a call instead.
    memory: bool = False


@dataclass(frozen=True)
class Row:
    section: str
    label: str
    # A function of workloads.py.
    workload: str
    program: Program
    entry: str
    m: int
    peers: tuple[str, ...]
    targets: tuple[Target, ...]
    # The torchao kernels that its peers call.
    quantizers: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return f"{self.section}/{self.label}"


def memory_targets(traffic: int, floor: float = 0.97) -> tuple[Target, ...]:
    parity = Target(FASTEST, 1.0, within_noise=True)
    if traffic < 100e6:
        return (parity,)
    return (Target(STREAM, floor), parity, Target(KILN, 0.97, subject=HALF_ZEROS))


def norm_at(source: str, width: int, own_width: int) -> Program:
    if width == own_width:
        return Program(source)
    return Program(source, f"d{width}_", (f"x=?x{width}", f"w={width}"))


def norm_rows() -> Iterator[Row]:
    source, peers = "examples/rms_norm.mlir", (STREAM, COMPILE, "liger", "F.rms_norm")
    for m, n in [(9450, 5120), (32768, 4096), (4096, 8192), (262144, 128), (512, 4096), (1, 4096)]:
        program, targets = norm_at(source, n, 5120), memory_targets(4 * m * n)
        yield Row("norm", f"{m}x{n}", "norm", program, "rms_norm", m, peers, targets)
    targets = (*memory_targets(4 * 4096 * 65536, floor=0.90), Target(COMPILE, 1.35))
    yield Row("norm", "4096x65536", "norm", Program(source), "rms_norm_wide", 4096, peers, targets)


def quantizer_rows() -> Iterator[Row]:
    program, peers = Program("examples/blockwise_quant.mlir"), (STREAM, "torchao")
    for name in QUANTIZERS:
        for m in (512, 4096, 32768, 131072):
            targets = memory_targets(3 * m * 4096)
            if m == 512 and name in ("act_quant_rhs", "act_quant_transposed_lhs"):
                targets = (Target("torchao", 1.15),)
            yield Row("quant", f"{name}/{m}", "quant", program, name, m, peers, targets, (name,))


def fused_rows() -> Iterator[Row]:
    source = "examples/fused_quant.mlir"
    for entry, m, n, element_bytes, speedup in [
        ("norm_quant", 9450, 5120, 3, 1.7),
        ("norm_quant", 32768, 4096, 3, None),
        ("norm_quant", 16, 4096, 3, None),
        ("add_norm_quant", 16384, 4096, 7, None),
        ("silu_mul_quant", 4096, 14336, 5, 1.35),
    ]:
        program = norm_at(source, n, 5120) if entry == "norm_quant" else Program(source)
        targets = memory_targets(element_bytes * m * n)
        targets += (Target(COMPILE, speedup),) if speedup else ()
        yield Row("fused", f"{entry}/{m}x{n}", entry, program, entry, m, (STREAM, COMPILE), targets)


def narrow_rows() -> Iterator[Row]:
    program, targets = Program("benchmarks/programs/quantizers.mlir"), (Target(STREAM, 0.95),)
    for name in ("mxfp8", "mxfp4", "nvfp4", "int4"):
        for entry in (name, f"norm_{name}"):
            yield Row("narrow", entry, "narrow", program, entry, 32768, (STREAM,), targets)


def block_rows() -> Iterator[Row]:
    program = Program("examples/fp8_mlp_block.mlir")
    speedups = {1: 1.45, 16: 1.5, 32: 1.3, 64: 1.3, 128: 1.3, 512: 1.3, 4096: 1.28}
    for m in sorted([*speedups, 4, 48, 96, 192, 256, 300, 400, 513, 768, 1100, 2048, 8193]):
        peers: tuple[str, ...] = (COMPILE, "DeepGEMM")
        targets: tuple[Target, ...] = (Target(COMPILE, speedups.get(m, 1.2)),)
        if m in (1, 16):
            peers += (READ,)
            targets += (Target(READ, 0.97),)
        if m == 4096:
            targets += (Target("DeepGEMM", 1.2),)
        yield Row("block", str(m), "block", program, "mlp_block", m, peers, targets)


def block_at(d: int, h: int) -> Program:
    shapes = [f"x=?x{d}", f"norm={d}"]
    for name, k, n in [("gate", d, h), ("up", d, h), ("down", h, d)]:
        shapes += [f"w_{name}={k}x{n}", f"s_{name}={k // 128}x{n // 128}"]
    return Program("examples/fp8_mlp_block.mlir", f"d{d}_h{h}_", tuple(shapes))


def sweep_rows() -> Iterator[Row]:
    """The blocks that sweep.py times at every M."""
    for d, h in [(4096, 14336), (2048, 8192), (3584, 18944), (5120, 3200), (8192, 28672)]:
        shapes = (f"x=?x{d}", f"norm={d}", f"w_gate={d}x{h}", f"w_up={d}x{h}", f"w_down={h}x{d}")
        bf16 = Program("benchmarks/programs/bf16_block.mlir", f"d{d}_h{h}_", shapes)
        yield Row("sweep", f"fp8/{d}x{h}", "block", block_at(d, h), "mlp_block", 0, (), ())
        yield Row("sweep", f"bf16/{d}x{h}", "bf16_block", bf16, "mlp_block", 0, (), ())


def model_rows() -> Iterator[Row]:
    large = [(3584, 18944), (5120, 13824), (7168, 2048), (8192, 28672)]
    sizes = [(d, h, m) for d, h in large for m in (16, 512, 4096)]
    for d, h, m in [(1024, 3072, 1), (5120, 3200, 24), *sizes]:
        targets: tuple[Target, ...] = (Target(COMPILE, 1.15),)
        if (d, m) == (8192, 4096):
            targets += (Target("DeepGEMM", 1.12),)
        label, peers = f"{d}x{h}/{m}", (COMPILE, "DeepGEMM")
        yield Row("models", label, "block", block_at(d, h), "mlp_block", m, peers, targets)


def int4_rows() -> Iterator[Row]:
    peers = ("Humming", "cuBLAS on bf16")
    for layout, source, sizes, rival in [
        ("arranged", "benchmarks/programs/int4_arranged.mlir", (128, 512, 4096), peers[0]),
        ("plain", "examples/int4_mlp_block.mlir", (), peers[1]),
    ]:
        for m in (1, 16, 64, *sizes):
            label, targets = f"{layout}/{m}", (Target(rival, 1.0),)
            yield Row("int4", label, "int4_block", Program(source), "int4_block", m, peers, targets)
    program, targets = Program("benchmarks/programs/int4_fp8.mlir"), (Target(peers[0], 1.0),)
    for m in (512, 4096):
        yield Row("int4", f"fp8/{m}", "int4_block", program, "int4_block", m, peers[:1], targets)
    # Marlin, which uses mma.sync too, has 0.8 of Humming's speed at these sizes.
    program = Program("benchmarks/programs/int4_arranged.mlir", "sm90_", target="sm_90")
    for m in (1, 16):
        label, targets = f"sm_90/{m}", (Target(peers[0], 0.8),)
        yield Row("int4", label, "int4_block", program, "int4_block", m, peers[:1], targets)


def format_rows() -> Iterator[Row]:
    program = Program("benchmarks/programs/narrow_blocks.mlir")
    targets = (Target(INT4, round(1 / 1.1, 3)),)
    for entry in ("int4_zeros", "mxfp4", "nvfp4"):
        for m in (1, 16, 64, 128, 512, 4096):
            yield Row(
                "formats", f"{entry}/{m}", "narrow_block", program, entry, m, (INT4,), targets
            )


def qkv_rows() -> Iterator[Row]:
    program = Program("benchmarks/programs/qkv.mlir")
    for model in ("qwen3", "llama"):
        for m in (1, 16, 128, 512, 4096):
            rivals = (COMPILE, "DeepGEMM")
            targets = [Target(rival, 1.4 if m <= 128 else 1.15) for rival in rivals]
            targets.insert(0, Target(BARE, round(1 / 1.08, 3)))
            peers = (BARE, *rivals)
            yield Row("qkv", f"{model}/{m}", "qkv", program, model, m, peers, tuple(targets))


def head_rows() -> Iterator[Row]:
    program, targets = Program("benchmarks/programs/heads.mlir"), (Target(STREAM, 0.95),)
    for entry in ("split", "concat", "rope", "cache_write", "heads"):
        yield Row("heads", entry, "heads", program, entry, 16384, (STREAM,), targets)


def swiglu_rows() -> Iterator[Row]:
    source, peers = "examples/swiglu.mlir", ("cuBLAS product", EAGER)
    narrow = Program(source, "k1024_", ("x=?x1024", "w_gate=1024x2816", "w_up=1024x2816"))
    for label, program, entry, m, ratio in [
        *[(str(m), Program(source), "swiglu", m, 0.97) for m in (1, 16, 128, 4096)],
        ("512", Program(source), "swiglu", 512, 1.0),
        ("512/f16", Program(source), "swiglu_batched_f16", 512, 1.0),
        ("16384/K=1024", narrow, "swiglu", 16384, 0.92),
    ]:
        targets = (Target("cuBLAS product", ratio),)
        yield Row("swiglu", label, "swiglu", program, entry, m, peers, targets)


def product_rows() -> Iterator[Row]:
    peers, targets = ("_scaled_mm", "DeepGEMM"), (Target("_scaled_mm", 1), Target("DeepGEMM", 0.96))
    for m, k, n in [
        (16, 4096, 28672),
        (128, 7168, 4096),
        (512, 4096, 28672),
        (1024, 2048, 4096),
        (4096, 7168, 4096),
        (4096, 4096, 28672),
        (4096, 14336, 4096),
    ]:
        shapes = (f"a=?x{k}", f"sa=?x{k // 128}", f"b={k}x{n}", f"sb={k // 128}x{n // 128}")
        program = Program("benchmarks/programs/fp8_product.mlir", f"k{k}_n{n}_", shapes)
        yield Row("product", f"{m}x{k}x{n}", "product", program, "product", m, peers, targets)


def linear_rows() -> Iterator[Row]:
    program = Program("examples/fp8_linear.mlir")
    for kind, ratio in [("rowwise", 1.05), ("tensorwise", 1.15)]:
        targets = (Target(COMPILE, ratio),)
        yield Row("linear", kind, "linear", program, f"linear_{kind}", 1024, (COMPILE,), targets)


def training_rows() -> Iterator[Row]:
    def row(
        name: str, source: str, entry: str, m: int, ratios: dict[str, float], *used: str
    ) -> Row:
        targets = tuple(Target(peer, ratio) for peer, ratio in ratios.items() if ratio)
        return Row("training", name, name, Program(source), entry, m, tuple(ratios), targets, used)

    for name, ratios, used in [
        ("norm_backward", {STREAM: 0.93, COMPILE: 1.1, "liger": 0}, ()),
        ("both_orientations", {STREAM: 0.95, "torchao": 1.5}, (QUANTIZERS[0], QUANTIZERS[2])),
    ]:
        yield row(name, f"benchmarks/programs/{name}.mlir", name, 16384, ratios, *used)
    name, source = "linear_backward", "examples/fp8_linear_backward.mlir"
    yield row(name, source, name, 16384, {"torchao": 1.12, "bf16": 0}, *QUANTIZERS[:4])
    source = "benchmarks/programs/mlp_training.mlir"
    mlp = row("mlp_training", source, "forward", 4096, {"eager": 1.05})
    yield replace(mlp, targets=(*mlp.targets, Target("eager", 1.0, memory=True)))


def unseen_rows() -> Iterator[Row]:
    """Compiling the peers takes seconds a row, so the models take turns at the values of M."""
    peers, parity = (COMPILE, EAGER), Target(FASTEST, 0.97)
    lines = (ROOT / "benchmarks/model/models.txt").read_text(encoding="utf-8").splitlines()
    for turn, (name, *sizes) in enumerate(line.split() for line in lines if line[0] != "#"):
        d, h = map(int, sizes)
        for m in [(1, 700), (16, 16384), (90, 2048), (300, 8192), (48, 1500)][turn % 5]:
            targets = (Target(COMPILE, 1.15), parity)
            label = f"{name}/{m}"
            yield Row(
                "unseen-block", label, "block", block_at(d, h), "mlp_block", m, peers, targets
            )

        shapes = (f"x=?x{d}", f"w_gate={d}x{h}", f"w_up={d}x{h}")
        program = Program("examples/swiglu.mlir", f"d{d}_h{h}_", shapes)
        m = (512, 4, 4096, 200, 1024, 64, 16384)[turn % 7]
        yield Row("unseen-swiglu", f"{name}/{m}", "swiglu", program, "swiglu", m, peers, (parity,))

        widths = (f"x=?x{d}", f"residual=?x{d}", f"w={d}", f"gate=?x{h}", f"up=?x{h}")
        fused = Program("examples/fused_quant.mlir", f"d{d}_h{h}_", widths)
        kinds = [
            ("norm", norm_at("examples/rms_norm.mlir", d, 5120), "rms_norm", 4 * d),
            ("norm_quant", fused, "norm_quant", 3 * d),
            ("add_norm_quant", fused, "add_norm_quant", 7 * d),
            ("silu_mul_quant", fused, "silu_mul_quant", 5 * h),
        ]
        for index, (workload, program, entry, row_bytes) in enumerate(kinds):
            for m, rivals in [
                ((1, 100, 1000)[turn % 3], index == turn % 4),
                (16384, index == (turn + 2) % 4),
            ]:
                floor = (Target(STREAM, 0.95),) if m * row_bytes >= 100e6 else ()
                if rivals or floor:
                    label = f"{name}/{entry}/{m}"
                    others, wanted = (peers, (*floor, parity)) if rivals else ((), floor)
                    yield Row(
                        "unseen-rows", label, workload, program, entry, m, (STREAM, *others), wanted
                    )


ROWS = (
    *norm_rows(),
    *quantizer_rows(),
    *fused_rows(),
    *narrow_rows(),
    *block_rows(),
    *model_rows(),
    *int4_rows(),
    *format_rows(),
    *qkv_rows(),
    *head_rows(),
    *swiglu_rows(),
    *product_rows(),
    *linear_rows(),
    *training_rows(),
    *unseen_rows(),
)

SWEEPS = {row.name: row for row in sweep_rows()}

# The programs of the scripts that time no rows, by the name that build.py knows them under.
SMOL_NORM = Program("benchmarks/programs/smol_norm.mlir")
SMOL_MLP = Program("benchmarks/programs/smol_mlp.mlir")
SMOL_QKV = Program("benchmarks/programs/smol_qkv.mlir")
SMOL_QUANTIZERS = Program("examples/blockwise_quant.mlir", "smol_", ("x=?x1536",))
SMALL_TRAINING = Program(
    "benchmarks/programs/mlp_training.mlir",
    "small_",
    (
        *(f"{name}=?x256" for name in ("x", "dy")),
        *(f"{name}=?x768" for name in ("gate", "up", "h", "dgate", "dup")),
        *("w_gate=768x256", "w_up=768x256", "w_down=256x768"),
    ),
)
GRADIENTS = Program("benchmarks/programs/gradients.mlir")
RMS_NORM = Program("examples/rms_norm.mlir")
GRANITE = Program("benchmarks/programs/granite_experts.mlir")
# The programs of experts.py, and the experts that a token takes.
EXPERT_MODELS = {
    "qwen": (Program("examples/moe_block.mlir"), 8),
    "deepseek": (
        Program(
            "examples/moe_block.mlir",
            "deepseek_",
            ("gate=256x7168x256", "down=256x256x7168", "logits=?x256", "router=7168x256"),
        ),
        8,
    ),
    "mixtral": (Program("benchmarks/programs/mixtral_experts.mlir"), 2),
    "qwen-bf16": (Program("benchmarks/programs/bf16_experts.mlir"), 8),
    "gpt-oss": (Program("examples/mxfp4_experts.mlir"), 4),
    "slabs": (Program("examples/expert_parallel.mlir", "", ("gate=128x2048x768",)), 8),
}

OTHER_PROGRAMS = {
    **{f"experts/{name}": program for name, (program, _) in EXPERT_MODELS.items()},
    "real/norm": SMOL_NORM,
    "real/quantizers": SMOL_QUANTIZERS,
    "real/mlp": SMOL_MLP,
    "real/experts": GRANITE,
    "real/qkv": SMOL_QKV,
    "train": SMALL_TRAINING,
    "gradients": GRADIENTS,
    "overhead": RMS_NORM,
    **{name: row.program for name, row in SWEEPS.items()},
}


def select(names: Sequence[str], patterns: Sequence[str]) -> list[str]:
    """The names that a pattern matches, in the patterns' order. `norm` means `norm/*` too."""
    chosen: dict[str, None] = {}
    for pattern in patterns or ["*"]:
        found = [n for n in names if fnmatch.fnmatch(n, pattern) or n.startswith(pattern + "/")]
        if not found:
            sections = ", ".join(dict.fromkeys(name.split("/")[0] for name in names))
            raise SystemExit(f"nothing matches '{pattern}'; the sections are {sections}")
        chosen.update(dict.fromkeys(found))
    return list(chosen)
