"""The C header that gives an installed CLBlast the tuned parameters, on the device that they were tuned on."""

import re
from collections.abc import Collection, Sequence

from kernelfarm_kinds.clblast.c_text import comment, quoted
from kernelfarm_kinds.clblast.families import FAMILIES
from kernelfarm_kinds.clblast.sections import Section, Values
from kernelfarm_shared.environment import Environment

OVERRIDE_FILE = "kernelfarm_clblast.h"

_ROW = re.compile(
    rb'^    \{("\w+", [0-9]+), [0-9]+,\r?\n     \{[\w", ]+\},\r?\n     \{[0-9, ]+\}\},\r?\n', re.MULTILINE
)


def override_header(environment: Environment, sections: Sequence[Section]) -> bytes:
    rows = "".join(
        f'    {{"{family.camel}", {section.precision}, {len(family.names)},\n'
        f"     {{{', '.join(map(quoted, family.names))}}},\n"
        f"     {{{', '.join(map(str, section.winner))}}}}},\n"
        for section in sections
        for family in [FAMILIES[section.family]]
    )
    device = sections[0].device
    # AMD's runtime gives a card's architecture as its name. Cards of several architectures share some board names.
    has_board_name = device.vendor == "AMD" and device.architecture
    query = "0x4038 /* CL_DEVICE_BOARD_NAME_AMD */" if has_board_name else "CL_DEVICE_NAME"
    target = device.architecture.partition(":")[0] if device.architecture.startswith("gfx") else ""
    return f"""\
/* CLBlast parameters that kernelfarm tuned on {comment(environment.device_model)},
   with driver {comment(environment.driver)}. */
#ifndef KERNELFARM_CLBLAST_H
#define KERNELFARM_CLBLAST_H

#include <clblast_c.h>
#include <string.h>

#define KERNELFARM_CLBLAST_DEVICE {quoted(environment.device_model)}
#define KERNELFARM_CLBLAST_OTHER_DEVICE ((CLBlastStatusCode)CL_INVALID_DEVICE)

/* Says whether a device is of the model that was tuned, by the names under which CLBlast looks it up. */
static inline int kernelfarm_clblast_is_tuned_for(cl_device_id device) {{
  const char *const tuned_name = {quoted(device.name)}, *const tuned_target = {quoted(target)};
  char name[1024] = "", target[1024] = "", *prefix;
  if (clGetDeviceInfo(device, {query}, sizeof name - 1, name, NULL) != CL_SUCCESS) return 0;
  if (clGetDeviceInfo(device, CL_DEVICE_NAME, sizeof target - 1, target, NULL) != CL_SUCCESS) return 0;
  if ((prefix = strstr(name, "pthread-"))) memmove(prefix, prefix + 8, strlen(prefix + 8) + 1);
  target[strcspn(target, ":")] = 0;
  return !strcmp(name, tuned_name) && (!*tuned_target || !strcmp(target, tuned_target));
}}

/* Call it once for each device, before its first routine. On another model it changes nothing, and returns
   KERNELFARM_CLBLAST_OTHER_DEVICE. */
static inline CLBlastStatusCode kernelfarm_tune_clblast(cl_device_id device) {{
  static struct {{
    const char *family; int precision; size_t count; const char *names[16]; size_t values[16];
  }} tuned[] = {{
{rows}  }};
  if (!kernelfarm_clblast_is_tuned_for(device)) return KERNELFARM_CLBLAST_OTHER_DEVICE;
  for (size_t i = 0; i < sizeof tuned / sizeof *tuned; i++) {{
    const CLBlastStatusCode status = CLBlastOverrideParameters(
        device, tuned[i].family, (CLBlastPrecision)tuned[i].precision, tuned[i].count, tuned[i].names, tuned[i].values);
    if (status != CLBlastSuccess) return status;
  }}
  return CLBlastSuccess;
}}

#endif
""".encode()


def with_earlier_overrides(new: bytes, earlier: bytes) -> bytes:
    """Adds the earlier header's parameters for the families and precisions that the new one lacks."""
    own = list(_ROW.finditer(new))
    if not own:
        return new
    rows = {row[1]: row[0].replace(b"\r", b"") for row in (*_ROW.finditer(earlier), *own)}
    return new[: own[0].start()] + b"".join(rows.values()) + new[own[-1].end() :]


def without_overrides(header: bytes, sets: Collection[tuple[str, int, Values]]) -> tuple[bytes, int]:
    """Removes the rows that have one of these families, precisions and values. Also returns how many there were."""
    count = 0
    for row in list(_ROW.finditer(header)):
        family, precision = row[1].decode().split(", ")
        values = tuple(map(int, re.findall(rb"[0-9]+", row[0].rpartition(b"{")[2])))
        if (family.strip('"'), int(precision), values) in sets:
            header, count = header.replace(row[0], b""), count + 1
    return header, count
