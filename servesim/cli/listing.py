"""`servesim list`: what is bundled."""

from servesim.reports.text import figure, show, table


def models() -> None:
    from servesim.model.load import bundled_models

    rows = table("Model", "format", "params", "active", "KV KiB", "context")
    rows.add_column("layers", overflow="fold")
    for name, model in bundled_models().items():
        kinds = dict.fromkeys(block.type for block in model.blocks)
        rows.add_row(
            name,
            model.quant,
            figure(model.parameters / 1e9),
            figure(model.active_parameters / 1e9),
            figure(model.kv_bytes_per_token / 1024),
            f"{model.context:,}",
            " ".join(kind for kind in kinds if kind not in ("mlp", "shared_expert")),
        )
    show(rows)


def gpus() -> None:
    from servesim.files.bundled import KERNEL_TABLES
    from servesim.hardware.gpu import bundled_gpus

    rows = table("GPU", "GiB", "GB/s", "bf16 TFLOP/s", "fp8", "fp4", "link GB/s", "tables")
    for name, gpu in bundled_gpus().items():
        rates = (gpu.memory_gb_s, *vars(gpu.tflops).values(), gpu.link_gb_s)
        measured = "yes" if (KERNEL_TABLES / name).is_dir() else "no"
        rows.add_row(name, f"{gpu.memory_gib:.1f}", *map(figure, rates), measured)
    show(rows)
