"""Metrics as people read them."""

from typing import Any

_MOST_CLASSES_SHOWN = 20


def headline(metrics: dict[str, Any]) -> str:
    count = f" on {metrics['count']:,} examples"
    if "dice" in metrics:
        scope = (
            f" without the background ({metrics['background_class']})"
            if metrics.get("background_class")
            else ""
        )
        return f"mean Dice {metrics['mean_dice']:.4f}{scope}, mean IoU {metrics['mean_iou']:.4f}{count}"
    if "rmse" in metrics:
        r2 = "" if metrics["r2"] is None else f"R squared {metrics['r2']:.4f}, "
        return f"{r2}RMSE {metrics['rmse']:.4g}, MAE {metrics['mae']:.4g}{count}"
    others = {"balanced accuracy {:.2%}": "balanced_accuracy", "AUC {:.4f}": "auc", "loss {:.4f}": "loss"}
    told = (text.format(metrics[key]) for text, key in others.items() if key in metrics)
    return f"accuracy {metrics['accuracy']:.2%}{count}, {', '.join(told)}"


def metrics_text(metrics: dict[str, Any]) -> str:
    from tabulate import tabulate

    from cnn_jax.report import scores

    def table(rows: Any, header: Any) -> str:
        return tabulate(
            rows, header, disable_numparse=True, colalign=("left", *["right"] * (len(header) - 1))
        )

    main, each = scores.headline(metrics), scores.by_class(metrics, _MOST_CLASSES_SHOWN)
    if len(metrics.get("per_class", ())) > 5:
        main.append(("top 5 accuracy", f"{metrics['top5_accuracy']:.1%}", ""))
    text = headline(metrics)
    parts = [
        text[0].upper() + text[1:],
        table(main, ("", "value", "95% interval")),
        table(each.rows, each.header),
    ]
    if "decision_rule" in metrics:
        parts.insert(1, f"The label is {metrics['decision_rule']}.")
    if each.left_out:
        parts.append(f"And {each.left_out:,} more, with no lower scores. --json gives them all.")
    elif len(classes := list(metrics.get("per_class", metrics.get("dice", ())))) in range(
        1, _MOST_CLASSES_SHOWN + 1
    ):
        matrix = [(name, *row) for name, row in zip(classes, metrics["confusion_matrix"], strict=True)]
        parts.append(table(matrix, ("true \\ predicted", *(name[:6] for name in classes))))
    return "\n\n".join(parts)
