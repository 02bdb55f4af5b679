import argparse
import json

from treepolicy.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_policy(parser)
    parser.add_argument(
        "-o",
        "--out",
        required=True,
        metavar="FILE",
        help="ends in .dot .svg .png .pdf .txt .json .py .c .st or .onnx",
    )
    parser.add_argument("--format", metavar="F", help="use this format, whatever the extension")
    pictures = parser.add_argument_group("pictures")
    pictures.add_argument("--digits", type=int, metavar="N", help="significant digits (default: 4)")
    pictures.add_argument(
        "--max-splits", type=int, metavar="K", help="cut after K splits (default: what fits a page)"
    )
    programs = parser.add_argument_group("programs")
    programs.add_argument(
        "--self-test", action="store_true", help="include recorded cases to run on the target"
    )
    programs.add_argument(
        "--numbers",
        choices=("float64", "float32"),
        help="the arithmetic (default: float64, but float32 in .st)",
    )
    programs.add_argument(
        "--fallback", metavar="ACTION", help="for an input that is not finite or outside its bounds"
    )
    programs.add_argument(
        "--prefix", metavar="NAME", help="of the C names, or the function block's name"
    )
    programs.add_argument(
        "--input-type", choices=("float32", "float64"), help="of the ONNX model (default: float32)"
    )
    options.add_env(parser)
    options.add_json(parser)


def run(args: argparse.Namespace) -> None:
    from treepolicy.commands.export import export

    path = export(**options.keywords(args))
    text = json.dumps({"path": str(path)}) if args.json else f"Wrote {path}"
    print(text, file=getattr(args, "stdout", None))
