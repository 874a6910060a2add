"""`servesim list`: what is bundled."""

from servesim.reports.text import figure, show, table


def models() -> None:
    from servesim.model.load import bundled_models
    from servesim.model.recurrent import Stateful

    rows = table("Model", "format", "params", "active", "KV KiB", "context")
    rows.add_column("layers", max_width=12, overflow="fold")
    rows.collapse_padding = True
    for name, model in bundled_models().items():
        # The layers that keep a cache or a state. Experts show in the active parameters.
        kinds = (b.type for b in model.blocks if b.attention_window or isinstance(b, Stateful))
        rows.add_row(
            name,
            model.quant,
            figure(model.parameters / 1e9),
            figure(model.active_parameters / 1e9),
            figure(model.kv_bytes_per_token / 1024),
            f"{model.context:,}",
            " ".join(dict.fromkeys(kinds)),
        )
    show(rows)


def gpus() -> None:
    from servesim.files.bundled import KERNEL_TABLES
    from servesim.hardware.gpu import bundled_gpus

    peaks = ("bf16", "fp8", "fp4", "int8")
    rows = table("GPU", "GiB", "GB/s", *peaks, "W", "link", "topology")
    rows.collapse_padding = True
    for name, gpu in sorted(bundled_gpus().items()):
        values = {
            "memory_gb_s": gpu.memory_gb_s,
            **{f"tflops.{precision}": peak for precision, peak in gpu.tflops},
            "power_w.limit": gpu.power_w.limit if gpu.power_w else None,
            "link_gb_s": gpu.link_gb_s,
        }
        cells = {"memory_gib": f"{gpu.memory_gib:.1f}"} | {k: figure(v) for k, v in values.items()}
        for key in filter(gpu.is_assumed, cells):
            cells[key] += "?"
        label = name if (KERNEL_TABLES / name).is_dir() else f"{name} *"
        rows.add_row(label, *cells.values(), gpu.topology)
    show(rows)
    show("Peaks are in TFLOP/s, and links in GB/s. ? marks a value with no source.")
    show("* marks a GPU without tables, which borrows another's.")
