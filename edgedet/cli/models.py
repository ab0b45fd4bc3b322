"""`edgedet models`."""

import typer

from edgedet import zoo
from edgedet.cli.printing import print_json, print_table


def command(as_json: bool = typer.Option(False, "--json", help="Print JSON.")) -> None:
    """List the networks and their shipped weights. Sizes are for one class at 640 px."""
    rows = []
    for name in zoo.architectures():
        description = zoo.description(name)
        rows.append(
            {
                "name": name,
                "parameters": description["parameters"],
                "gflops": description["gflops"],
                "weights": [tag for tag in zoo.shipped_weights() if tag.startswith(f"{name}.")],
                "variants": list(description.get("variants", {})),
                "summary": description["summary"],
            }
        )
    if as_json:
        print_json(rows)
    else:
        print_table(
            [{**row, "weights": ", ".join(row["weights"]) or None} for row in rows],
            {"name": "", "parameters": ",", "gflops": ".2f", "weights": "", "summary": ""},
        )
