"""`servesim list`: what is bundled."""

from servesim.reports.text import figure, show, table


def models() -> None:
    from servesim.model.load import bundled_models

    rows = table("Model", "format", "params", "active", "KV KiB", "context")
    for name, model in bundled_models().items():
        rows.add_row(
            name,
            model.quant,
            figure(model.parameters / 1e9),
            figure(model.active_parameters / 1e9),
            figure(model.kv_bytes_per_token / 1024),
            f"{model.context:,}",
        )
    show(rows)


def gpus() -> None:
    from servesim.files.bundled import KERNEL_TABLES
    from servesim.hardware.gpu import bundled_gpus

    peaks = ("bf16", "fp8", "fp4", "int8")
    rows = table("GPU", "GiB", "GB/s", *peaks, "link", "W")
    for name, gpu in sorted(bundled_gpus().items()):
        values = {
            "memory_gb_s": gpu.memory_gb_s,
            **{f"tflops.{precision}": peak for precision, peak in gpu.tflops},
            "link_gb_s": gpu.link_gb_s,
            "power_w.limit": gpu.power_w.limit if gpu.power_w else None,
        }
        cells = {"memory_gib": f"{gpu.memory_gib:.1f}"} | {k: figure(v) for k, v in values.items()}
        for key in filter(gpu.is_assumed, cells):
            cells[key] += "?"
        rows.add_row(name if (KERNEL_TABLES / name).is_dir() else f"{name} *", *cells.values())
    show(rows)
    show("Peaks are in TFLOP/s, and links in GB/s. ? marks a value with no source.")
    show("* marks a GPU without tables, which borrows another's.")
