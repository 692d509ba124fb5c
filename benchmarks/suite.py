"""The products on which kernels are held against cuBLAS: type, transposes and MxNxK, with :batch if it has one."""

import random

SUITE = {
    "The reference configs' sizes": """
        HHS/NN/5504x5504x5504 HHS/NT/1x5504x5504 HHS/TN/5504x1x5504 HHS/TT/5504x5504x1 HHS/TN/64x64x64
        F8B8HS/TN/1216x768x1024""",
    "Squares": """
        S/NN/512x512x512 BBS/NT/1024x1024x1024 D/NT/1024x1024x1024 HHS/TT/2048x2048x2048 HHS/TN/4096x4096x4096
        F8HS/TN/4096x4096x4096 S/NT/4096x4096x4096 S/TN/4096x4096x4096 D/NN/4096x4096x4096 BBS/NN/8192x8192x8192
        F8HS/TN/8192x8192x8192""",
    "Mistral-7B's layers": """
        BBS/TN/6144x1x4096 BBS/TN/4096x1x14336 BBS/TN/4096x16x4096 BBS/TN/28672x16x4096 F8HS/TN/6144x16x4096
        BBS/TN/6144x128x4096 BBS/TN/4096x128x14336 BBS/TN/6144x4096x4096 BBS/TN/4096x4096x14336""",
    "DeepBench": """
        S/NN/1760x16x1760 S/TN/7680x1x2560 S/NN/35x8457x2560 HHS/NN/512x8x500000 HHS/TN/512x16x500000
        HHS/NN/2560x64x2560 D/NN/3072x4x1024""",
    "Odd sizes": "HHS/NN/777x555x111 HHS/NT/3001x2999x3003 S/TT/1023x1025x1021 D/TN/1001x999x1003",
    "Batches": "HHS/NN/64x64x64:1024 BBS/TN/128x128x64:512 S/NT/32x32x32:4096",
}

# The same kinds, on shapes that are not looked at while kernels and spaces are worked on.
OUTSIDE = {
    "Outside the suite": """
        HHS/NT/6144x5120x4608 BBS/TT/4352x7168x5120 F8HS/TN/5120x6144x8192 S/NN/4608x4096x5120 D/TN/4096x4608x4352
        BBS/TN/8192x8x3584 HHS/TN/11008x2x4096 S/NN/4096x8x4096 HHS/NN/3584x3072x4 BBS/TN/5120x256x5120
        HHS/NN/1536x1536x1536 S/NT/768x1280x640 BBS/TN/1531x1277x1789 HHS/NT/96x96x96:600""",
}

# Shapes on which kernels were seen to lose.
LOSSES = {
    "Known losses": """
        HHS/NN/3000x5000x4200 S/TT/2049x1023x515 HHS/NT/512x512x65536 S/NT/4096x4096x4096 D/NT/4500x4500x4500
        HHS/NN/2560x64x2560 S/NN/4608x4608x4608 HHS/TN/4096x4096x4096 BBS/NT/1024x1024x1024 BBS/TN/6144x96x4096
        BBS/TN/4096x96x4096 BBS/TN/28672x96x4096 BBS/TN/4096x96x14336""",
    "The worst of wider sweeps, and the largest products": """
        HHS/NN/200x6000x2056 BBS/TN/2304x384x5232 HHS/NT/520x520x30000 F8HS/TN/640x4672x512 BBS/NN/8192x8192x8192
        F8HS/TN/8192x8192x8192""",
}


def cases(groups: dict[str, str]) -> list[str]:
    return " ".join(groups.values()).split()


def drawn(count: int, seed: int) -> list[str]:
    """Returns cases with sides from 1 to 16,384, even on a log scale. Each side has an alignment of its own."""
    draw = random.Random(seed)

    def side(multiples: tuple[int, ...]) -> int:
        length = round(2 ** draw.uniform(0, 14))
        multiple = draw.choice([each for each in multiples if each <= length] or multiples[:1])
        return round(length / multiple) * multiple or multiple

    def case() -> str:
        letters = draw.choice(("HHS", "BBS", "F8HS", "S", "D"))
        any_alignment = 1, 2, 4, 8, 16, 64, 128
        # cuBLAS has 8-bit floats only as TN, with columns of whole 16 bytes.
        if letters == "F8HS":
            return f"{letters}/TN/{side((16, 64, 128))}x{side(any_alignment)}x{side((16, 64, 128))}"
        sides = "x".join(str(side(any_alignment)) for _ in "mnk")
        return f"{letters}/{draw.choice(('NN', 'NT', 'TN', 'TT'))}/{sides}"

    return [case() for _ in range(count)]
