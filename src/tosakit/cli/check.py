"""tosakit check"""

import json
from argparse import Namespace

from tosakit.checker import check
from tosakit.cli import verdict
from tosakit.cli.common import Model, finding_fields


def main(arguments: Namespace) -> int:
    report = check(Model(arguments).graph, arguments.level, arguments.profile, arguments.extension)
    if arguments.json:
        fields = {"status": report.status.name, "findings": list(map(finding_fields, report.findings))}
        needs = {"profiles": report.profiles, "extensions": report.extensions, "level": report.level}
        print(json.dumps(fields | needs, indent=2))
    elif report.findings:
        print(*report.findings, sep="\n")
        print(f"{verdict(report.status)}: {len(report.findings)} finding{'s' * (len(report.findings) > 1)}")
    else:
        print(f"valid: needs {', '.join(report.profiles + report.extensions)} at level {report.level}")
    return report.status
