"""Turns each `asm` statement of a kernel into calls of ptx_*.c. An instruction that is not listed is an error."""

import ast
import re

# In the order of `Type` in ptx_tensor_cores.c.
TYPES = "f16", "bf16", "e4m3", "e5m2", "s8", "tf32", "f32", "s32", "f64"

_HINT = r"(?:\.L2::cache_hint)?"
_LOAD_BOX = r"cp\.async\.bulk\.tensor\.3d\.shared::cluster\.global\.tile\.mbarrier::complete_tx::bytes"
_FUNCTIONS = {
    r"fence\..*|pmevent|setmaxnreg\..*|prefetch\..*|createpolicy\..*|wgmma\.fence\.sync\.aligned": "nothing",
    r"bar\.sync": "barrier",
    r"bar\.warp\.sync": "meet_warp",
    r"barrier\.cluster\.arrive\.relaxed\.aligned": "arrive_in_cluster",
    r"barrier\.cluster\.wait\.aligned": "wait_for_cluster",
    r"mapa\.shared::cluster\.u32": "map_address",
    r"st\.async\.weak\.shared::cluster\.mbarrier::complete_tx::bytes\.v4\.[fs]32": "send_four",
    r"prmt\.b32": "permute",
    r"lop3\.b32": "logic",
    r"fma\.rn\.(b?f16)x2": "fma_pairs",
    r"cvt\.rn\.f16x2\.f32": "to_f16x2",
    r"cvt\.rn\.bf16x2\.f32": "to_bf16x2",
    **{rf"red\.global\.add\.{each}": f"add_{each}" for each in ("f32", "f64", "s32")},
    r"ld\.global\.cs\.nc\.v4\.u32": "load_four",
    r"shfl\.sync\.bfly\.b32": "shuffle_butterfly",
    r"cp\.async\.c[ag]\.shared\.global": "copy",
    r"cp\.async\.mbarrier\.arrive\.noinc\.shared::cta\.b64": "arrive_after_copies",
    rf"cp\.async\.bulk\.shared::cluster\.global\.mbarrier::complete_tx::bytes{_HINT}": "load_bytes",
    r"cp\.async\.commit_group": "commit_copies",
    r"cp\.async\.wait_group": "wait_for_copies",
    r"mbarrier\.init\.shared::cta\.b64": "init_barrier",
    r"mbarrier\.arrive\.shared::(?:cta|cluster)\.b64": "arrive",
    r"mbarrier\.arrive\.expect_tx\.shared::cta\.b64": "arrive_expecting",
    r"mbarrier\.try_wait\.parity\.shared::cta\.b64": "wait_for_phase",
    rf"{_LOAD_BOX}{_HINT}": "load_box",
    rf"{_LOAD_BOX}\.multicast::cluster{_HINT}": "multicast_box",
    r"cp\.async\.bulk\.tensor\.3d\.global\.shared::cta\.tile\.bulk_group": "store_box",
    r"cp\.async\.bulk\.commit_group": "commit_stores",
    r"cp\.async\.bulk\.wait_group(?:\.read)?": "wait_for_stores",
    r"ldmatrix\.sync\.aligned\.m8n8\.x4\.shared\.b16": "load_matrices",
    r"ldmatrix\.sync\.aligned\.m8n8\.x4\.trans\.shared\.b16": "load_matrices_transposed",
    r"stmatrix\.sync\.aligned\.m8n8\.x4\.shared\.b16": "store_matrices",
    r"stmatrix\.sync\.aligned\.m8n8\.x4\.trans\.shared\.b16": "store_matrices_transposed",
    r"mma\.sync\.aligned\.m(\d+)n8k(\d+)\.row\.col\.(\w+)\.(\w+)\.(\w+)\.\3": "mma",
    r"wgmma\.mma_async\.sync\.aligned\.m64n(\d+)k(\d+)\.(\w+)\.(\w+)\.(\w+)": "wgmma",
    r"wgmma\.commit_group\.sync\.aligned": "commit_wgmma",
    r"wgmma\.wait_group\.sync\.aligned": "wait_for_wgmma",
}
_REGISTERS = {"h": "ushort", "r": "uint", "l": "ulong", "f": "float", "d": "double"}
_TOKEN = re.compile(r'"(?:\\.|[^"\\])*"|.', re.DOTALL)


def with_calls(source, marker):
    """Takes source that has been through the preprocessor."""
    first, *statements = re.split(r"\basm(?: volatile)?\(", source)
    declarations = "".join(
        f"void ptx_{name}({'int, ' * re.compile(opcode).groups}ulong *);\n" for opcode, name in _FUNCTIONS.items()
    )
    return declarations + first + "".join(_replaced(each, marker) for each in statements)


def _replaced(text, marker):
    sections, depth = [[""]], 0
    for token in _TOKEN.finditer(text):
        depth += {"(": 1, ")": -1}.get(token[0], 0)
        if depth < 0:
            break
        if depth == 0 and token[0] == ":":
            sections.append([""])
        elif depth == 0 and token[0] == ",":
            sections[-1].append("")
        else:
            sections[-1][-1] += token[0]
    code = re.sub(r"(?s)/\*.*?\*/", "", ast.literal_eval(f"({sections[0][0]})").replace(marker, ""))
    operands = [
        re.match(r'\s*"([+=]?)(\w)"(.*)', each, re.DOTALL) for part in sections[1:3] for each in part if each.strip()
    ]
    copies = "".join(
        f"{_REGISTERS[each[2]]} in{i}_ = ({_REGISTERS[each[2]]}){each[3]};"
        for i, each in enumerate(operands)
        if not each[1]
    )
    places = [each[3] if each[1] else f"in{i}_" for i, each in enumerate(operands)]
    # The loop around a wait only bounds its time.
    instructions = re.findall(r"mbarrier\.try_wait[^;]*", code)[:1] or filter(str.strip, code.split(";"))
    return f"({{ {copies} {''.join(_call(each, places) for each in instructions)} }}){text[token.end() :]}"


def _call(instruction, places):
    opcode, _, rest = instruction.strip().partition(" ")
    match, name = next(
        ((m, name) for each, name in _FUNCTIONS.items() if (m := re.fullmatch(each, opcode))), (None, "")
    )
    assert match, f"{opcode} has no emulation"
    shape = "".join(f"{TYPES.index(each) if each in TYPES else int(each)}, " for each in match.groups())
    numbers = re.findall(r"[%-]?\d+", rest)
    addresses = (places[int(each[1:])] if each[0] == "%" else f"n_[{i}]" for i, each in enumerate(numbers))
    constants = "".join(f"{each.lstrip('%')}, " for each in numbers)
    listed = "".join(f"(ulong)&{each}, " for each in addresses)
    return f"{{ long n_[] = {{{constants}0}}; ulong o_[] = {{{listed}0}}; ptx_{name}({shape}o_); }}"
