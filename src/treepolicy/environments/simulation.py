"""An FMU as an environment, with the episodes that a description's `simulation` gives it."""

import math
import numbers
import operator
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from treepolicy.environments.description_format import Description, check_order
from treepolicy.environments.fmu import FmuInstance, FmuVariable, read_model, unpack
from treepolicy.errors import EnvError, InputError
from treepolicy.language import Scope, Source, read_number
from treepolicy.phrasing import did_you_mean
from treepolicy.policy.signals.program import program_of


class Draw(NamedTuple):
    """A uniform draw at each reset, and again `every` so many steps if that is not 0."""

    variable: FmuVariable
    low: float
    high: float
    every: int


class Plant:
    """Checks a description against its FMU, and makes `FmuEnv`s. Workers share its `folder`.

    A step's *values* are those of the variables that are `read`, then `acted` on, then `drawn`.
    """

    def __init__(self, path: str, description: Description) -> None:
        self.name, self.folder = Path(path).stem, unpack(Path(path))
        if description.simulation is None:
            raise EnvError(
                f"{path} does not say what an episode is. Add --describe FILE, in which "
                "`simulation` has step_seconds, steps and reward (see docs/fmu.md)."
            )
        self.simulation, constants = description.simulation, description.constants
        simulation, self.max_episode_steps = self.simulation, self.simulation.steps
        if description.step_seconds not in (None, simulation.step_seconds):
            raise InputError("The description gives two different values for step_seconds.")
        known = {n: v for n, v in read_model(self.folder).variables.items() if v.type != "String"}
        self.draws = [_draw(*entry, known, constants) for entry in simulation.draw.items()]
        self.drawn = [draw.variable for draw in self.draws]
        inputs = [
            n for n, v in known.items() if v.causality == "input" and n not in simulation.draw
        ]
        outputs = [name for name, variable in known.items() if variable.causality == "output"]
        own = simulation.draw.keys() - known.keys()
        known |= {variable.name: variable for variable in self.drawn}
        self.acted = [known[n] for n in _listed("act", simulation.act or inputs, inputs)]
        self.observed = [known[n] for n in _listed("observe", simulation.observe or outputs, known)]
        check_order(description.features, [v.name for v in self.observed], "simulation.observe")
        check_order(description.actions, [v.name for v in self.acted], "simulation.act")
        if len(description.actions) == len(self.acted):
            self.acted = [
                variable._replace(**given.model_dump(include={"low", "high"}, exclude_none=True))
                for variable, given in zip(self.acted, description.actions, strict=True)
            ]

        texts = {"simulation.reward": simulation.reward, "simulation.end_when": simulation.end_when}
        texts |= {f"simulation.metrics.{key}": text for key, text in simulation.metrics.items()}
        # An FMU may have thousands of variables, and only those that are used are read.
        whole, names = program_of(texts, list(known), constants), list(known)
        nodes = (node for _, tree in whole.values + whole.updates for node in tree.walk())
        used = {names[node.index] for node in nodes if node.op == "input"}
        used |= {variable.name for variable in self.observed}
        for name in own - used:
            hint = did_you_mean(name, known.keys() - own)
            raise InputError(
                f"simulation.draw: the FMU has no '{name}', and nothing reads it.{hint}"
            )
        written = [variable.name for variable in self.acted + self.drawn]
        self.read = sorted(used - set(written), key=lambda name: (known[name].type, name))
        self.program = program_of(texts, self.read + written, constants)
        self.observed_places = [(self.read + written).index(v.name) for v in self.observed]

    @property
    def description(self) -> dict[str, Any]:
        """The names, units and kinds that the FMU declares."""
        features = [
            {"name": v.name, "unit": v.unit}
            | ({"kind": "flag"} if v.type == "Boolean" else {"categories": v.choices})
            | ({"kind": "integer"} if v.is_whole and not v.choices else {})
            for v in self.observed
        ]
        actions: Any = [{"name": v.name, "unit": v.unit, "choices": v.choices} for v in self.acted]
        if len(self.acted) == 1 and self.acted[0].choices:
            actions = self.acted[0].choices
        seconds = self.simulation.step_seconds
        return {"features": features, "actions": actions, "step_seconds": seconds}

    def __call__(self, **parameters: Any) -> "FmuEnv":
        known = read_model(self.folder).variables | {v.name: v for v in self.drawn}
        settable = [name for name, variable in known.items() if variable.start is not None]
        for name in parameters.keys() - settable:
            hint = did_you_mean(name, settable)
            raise EnvError(f"{self.name} has no parameter, start value or input '{name}'.{hint}")
        return FmuEnv(self, {name: _checked(known[name], parameters[name]) for name in parameters})


def _listed(key: str, names: Sequence[str], known: Collection[str]) -> Sequence[str]:
    what = "input that is not drawn" if key == "act" else "variable"
    if not names or len(set(names)) < len(names):
        raise InputError(f"simulation.{key} must name at least one {what}, and each only once.")
    for name in (name for name in names if name not in known):
        hint = did_you_mean(name, known) or " Arrays and text cannot be used."
        raise InputError(f"simulation.{key}: '{name}' is no {what} of the FMU.{hint}")
    return names


def _draw(name: str, text: str, known: dict[str, FmuVariable], constants: dict[str, float]) -> Draw:
    place, scope = f"simulation.draw.{name}", Scope.of_constants(constants)
    statements = Source(text, place).statements()
    if len(statements) != 1 or not any(token.matches("to") for token in statements[0].tokens):
        raise InputError(f"{place}: write LOW to HIGH, or LOW to HIGH every STEPS.")
    words = statements[0]
    low, _, high = read_number(words, scope), words.expect("to"), read_number(words, scope)
    every = read_number(words, scope) if words.accept("every") else None
    words.finish()
    variable = known.get(name) or FmuVariable(name, -1, "Real", "", True, "0", low, high, "", ())
    if not 0 <= high - low < math.inf:
        raise InputError(f"{place}: the range must be finite, with its lower end first.")
    if every is not None and (every < 1 or every % 1):
        raise InputError(f"{place}: `every` takes a whole number of steps, from 1.")
    if variable.start is None:
        raise InputError(f"{place}: the FMU computes '{name}', so it cannot be set.")
    if every and not variable.is_tunable:
        raise InputError(f"{place}: the FMU fixes '{name}' at the start. Drop `every`.")
    return Draw(variable, _checked(variable, low), _checked(variable, high), int(every or 0))


def _checked(variable: FmuVariable, value: Any) -> Any:
    """As FMPy takes it."""
    if variable.type == "String":
        return str(value)
    if value in variable.choices:
        value = variable.low + variable.choices.index(value)
    low, high = (variable.low, variable.high) if variable.reference >= 0 else (-math.inf, math.inf)
    is_number = isinstance(value, numbers.Real) and math.isfinite(value)
    if not (is_number and low <= value <= high) or (variable.is_whole and value % 1):
        what = "whole number" if variable.is_whole else "number"
        raise EnvError(f"'{variable.name}' takes a {what} from {low:g} to {high:g}, not {value!r}.")
    return int(value) if variable.is_whole else float(value)


def _start(variable: FmuVariable) -> float:
    return float({"true": 1, "false": 0}.get(variable.start or "", variable.start or 0))


def _space(variables: Sequence[FmuVariable]) -> spaces.Space[Any]:
    low, high = np.array([(variable.low, variable.high) for variable in variables], float).T
    if len(variables) == 1 and variables[0].choices:
        return spaces.Discrete(len(variables[0].choices), start=int(low[0]))
    if not any(variable.is_whole for variable in variables):
        return spaces.Box(low, high, dtype=np.float64)
    if len(variables) == 1:
        return spaces.Box(low[0], high[0], (1,), np.int64)
    return spaces.Dict([(variable.name, _space([variable])) for variable in variables])


class FmuEnv(gym.Env[Any, Any]):
    """`parameters` are set before each episode. One that names a drawn variable holds it fixed."""

    def __init__(self, plant: Plant, parameters: dict[str, Any]) -> None:
        self.plant, self._parameters, self._model = plant, parameters, read_model(plant.folder)
        self.metadata = {"render_modes": [], "single_instance": self._model.is_single}
        numbers = [v._replace(type="Real", choices=()) for v in plant.observed]
        self.observation_space, self.action_space = _space(numbers), _space(plant.acted)
        self._limits = [
            (place, v.low, v.high, round if v.is_whole else float)
            for place, v in enumerate(plant.acted)
        ]
        self._observed = operator.itemgetter(*plant.observed_places)
        self._seconds = plant.simulation.step_seconds
        self._periods = {draw.every for draw in plant.draws} - {0}
        self._instance: FmuInstance | None = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.close()
        plant, self._steps = self.plant, 0
        self._drawn: dict[str, Any] = {}
        self._state = [0.0] * plant.program.n_state
        starts = self._in_the_fmu(self._parameters) | self._draw()
        acted = [variable.name for variable in plant.acted]
        self._instance = FmuInstance(self._model, starts, plant.read, acted)
        first = [starts.get(variable.name, _start(variable)) for variable in plant.acted]
        return self._observation(self._instance.read() + first), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        plant, instance, seconds = self.plant, self._instance, self._seconds
        assert instance is not None
        if isinstance(action, dict):
            action = [np.ravel(action[variable.name])[0] for variable in plant.acted]
        acted = np.asarray(action).ravel().tolist()
        for place, low, high, cast in self._limits:
            value = acted[place]
            acted[place] = cast(low if value < low else high if value > high else value)
        has_ended = instance.step(acted, self._steps * seconds, seconds)
        self._steps += 1
        values = instance.read() + acted
        places = [*values, *self._drawn.values(), *self._state]
        reward, ends, *metrics = plant.program.compute_signals(places)
        self._state = plant.program.on_numbers.next_state(places)
        # The reward is for the draws that the policy saw, and the observation shows the next.
        for every in self._periods:
            if self._steps % every == 0 and not has_ended:
                instance.write(self._draw(every))
        info = dict(zip(plant.simulation.metrics, metrics))  # noqa: B905  # `strict` is slow.
        return self._observation(values), float(reward), has_ended or ends != 0, False, info

    def _observation(self, values: list[Any]) -> Any:
        return np.array(self._observed([*values, *self._drawn.values()]), np.float64, ndmin=1)

    def _draw(self, every: int | None = None) -> dict[str, Any]:
        """Draws all, or those with this period, and gives what the FMU must be told."""
        new = {}
        for variable, low, high, period in self.plant.draws:
            if every in (None, period):
                # Also where it is held fixed, so that the other draws stay the same.
                value = self.np_random.uniform(low, high + variable.is_whole)
                value = math.floor(value) if variable.is_whole else value
                new[variable.name] = self._parameters.get(variable.name, value)
        self._drawn |= new
        return self._in_the_fmu(new)

    def _in_the_fmu(self, values: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in values.items() if name in self._model.variables}

    def close(self) -> None:
        if self._instance is not None:
            self._instance.close()
