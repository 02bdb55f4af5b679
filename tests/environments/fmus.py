"""Builds `tank.c` into an FMU."""

import inspect
import re
import subprocess
import zipfile
from pathlib import Path

import fmpy
from fmpy import fmi2, fmi3

SWITCH = 'causality="input" variability="discrete"'
# In the order of their value references.
VARIABLES = [
    ("inflow", "Real", 'causality="input"', 'start="0" min="0" max="2" unit="m3/s"'),
    ("drain", "Real", 'causality="parameter" variability="fixed"', 'start="0.3" min="0"'),
    ("level", "Real", 'causality="output" initial="exact"', 'start="1" declaredType="Height"'),
    ("pipe.flow", "Real", "", ""),
    ("alive", "Integer", 'variability="discrete"', ""),
    ("dump", "Boolean", SWITCH, 'start="false"'),
    ("mode", "Enumeration", SWITCH, 'start="1" declaredType="Mode"'),
    ("stop_at", "Real", 'causality="parameter" variability="fixed"', 'start="1e9"'),
    ("fail_at", "Real", 'causality="parameter" variability="fixed"', 'start="1e9"'),
]
HEIGHT = 'min="0" max="4" unit="m"'
MODES = '<Item name="single" value="1"/><Item name="double" value="2"/>'


def model_description(version, interface, once):
    if version == 2:
        identity = 'guid="tank"'
        types = f"""<SimpleType name="Height"><Real {HEIGHT}/></SimpleType>
            <SimpleType name="Mode"><Enumeration>{MODES}</Enumeration></SimpleType>"""
        form = '<ScalarVariable name="{}" valueReference="{}" {role}><{} {facts}/></ScalarVariable>'
        names = {}
    else:
        identity = 'instantiationToken="tank"'
        types = f"""<Float64Type name="Height" {HEIGHT}/>
            <EnumerationType name="Mode">{MODES}</EnumerationType>"""
        form = '<{2} name="{0}" valueReference="{1}" {role} {facts}/>'
        names = {"Real": "Float64", "Integer": "Int32"}
    variables = "".join(
        form.format(name, place, names.get(kind, kind), role=role, facts=facts)
        for place, (name, kind, role, facts) in enumerate(VARIABLES)
    )
    return f"""<fmiModelDescription fmiVersion="{version}.0" modelName="tank" {identity}>
        <{interface} modelIdentifier="tank" canBeInstantiatedOnlyOncePerProcess="{once}"/>
        <TypeDefinitions>{types}</TypeDefinitions>
        <ModelVariables>{variables}</ModelVariables><ModelStructure/>
    </fmiModelDescription>"""


def build(folder, version=2, *, once=False, interface="CoSimulation", platform=None):
    library, path = Path(folder) / f"tank{fmpy.sharedLibraryExtension}", Path(folder) / "tank.fmu"
    # FMPy loads only a library that has every function of the standard.
    names = set(re.findall(r"\bfmi[23][A-Z]\w+", inspect.getsource(fmi2) + inspect.getsource(fmi3)))
    stubs = Path(folder) / "stubs.c"
    stubs.write_text("".join(f"__attribute__((weak)) int {n}() {{ return 3; }}\n" for n in names))
    command = ["cc", "-shared", "-fPIC", "-o", library, stubs, Path(__file__).with_name("tank.c")]
    subprocess.run(command + ["-DONLY_ONCE"] * once, check=True)
    platform = platform or (fmpy.platform if version == 2 else fmpy.platform_tuple)
    with zipfile.ZipFile(path, "w") as fmu:
        fmu.write(library, f"binaries/{platform}/{library.name}")
        xml = model_description(version, interface, str(once).lower())
        fmu.writestr("modelDescription.xml", xml)
    return str(path)
