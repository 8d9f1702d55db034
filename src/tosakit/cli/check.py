"""tosakit check"""

import json
from argparse import Namespace

from tosakit.checker import Report, check
from tosakit.cli import verdict
from tosakit.cli.common import Model, finding_fields
from tosakit.errors import RuleError


def main(arguments: Namespace) -> int:
    try:
        report = check(Model(arguments).graph, arguments.level, arguments.profile, arguments.extension)
    except RuleError as error:  # the graph cannot take the shapes given
        report = Report(error.status, error.findings, [], [], arguments.level, {})
    if arguments.json:
        fields = {"status": report.status.name, "findings": list(map(finding_fields, report.findings))}
        needs = {"profiles": report.profiles, "extensions": report.extensions, "level": report.level}
        print(json.dumps(fields | needs | {"dynamic": report.dynamic}, indent=2))
    elif report.findings:
        print(*report.findings, sep="\n")
        print(f"{verdict(report.status)}: {len(report.findings)} finding{'s' * (len(report.findings) > 1)}")
    else:
        print(f"valid: needs {', '.join(report.profiles + report.extensions)} at level {report.level}")
    if report.dynamic and not report.findings and not arguments.json:
        print("The graph has dynamic dimensions, so the rules on those sizes were left out; --shape fixes them.")
    return report.status
