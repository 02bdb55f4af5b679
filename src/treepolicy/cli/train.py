import argparse

from treepolicy.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_env(parser)
    parser.add_argument("--policy", help="dtsemnet (default), em or tnt")
    parser.add_argument("--seed", type=int, help="the same seed gives the same rules (default: 0)")
    parser.add_argument("--depth", type=int, metavar="D", help="size of the tree, by depth")
    parser.add_argument("--max-splits", type=int, metavar="K", help="size of the tree, by splits")
    add_learning_arguments(parser)
    parser.add_argument("--init", metavar="POLICY", help="continue reinforcement learning from it")
    parser.add_argument("--keep-terms", action="store_true", help="with --init, add no term")
    parser.add_argument(
        "-o", "--out", metavar="DIR", help="the run folder (default: a new one in runs/)"
    )
    parser.add_argument("--resume", metavar="DIR", help="continue an interrupted run")
    options.add_requirements(parser)
    options.add_workers(parser, "1")
    options.add_json(parser)
    options.add_quiet(parser)


def add_learning_arguments(parser: argparse.ArgumentParser) -> None:
    """What `sweep` passes on to every run."""
    group = parser.add_argument_group("learning")
    group.add_argument("--algo", help="ppo, a2c, dqn, sac, topk-sac, td3 or ddpg")
    group.add_argument(
        "-n", "--n-timesteps", type=options.count, metavar="N", help="environment steps"
    )
    group.add_argument("--config", metavar="FILE", help="a recipe to lay over the packaged one")
    options.add_pairs(group, "--hyperparams", help="recipe values to lay over that")
    group.add_argument(
        "--teacher",
        metavar="PATH",
        help="distil this: an SB3 checkpoint, file.py:name, model.onnx or a policy",
    )
    group.add_argument(
        "--trust", action="store_true", default=None, help="let a custom teacher's file run code"
    )
    group.add_argument(
        "--max-terms", type=int, metavar="N", help="the best policy with at most N terms"
    )
    options.add_switch_off(group, "simplify", help="keep the policy as it was learned")
    options.add_test_episodes(group)
    options.add_vector_env(group)
    group.add_argument("--device", help="torch device (default: cpu, the fastest for trees)")
    group.add_argument("--tensorboard-log", metavar="DIR", help="write TensorBoard logs here")


def run(args: argparse.Namespace) -> int:
    from treepolicy.commands.train import train

    return options.print_result(args, train(**options.keywords(args)))
