import pytest

import cukiln
from cukiln.targets.gpus import PRODUCTS, parse_gpu

NAMES = {
    61: ["NVIDIA GeForce GTX 1080 Ti", "TITAN X (Pascal)", "gtx1060 6GB", "Quadro P2000"],
    70: ["Tesla V100-SXM2-16GB", "Tesla V100S-PCIE-32GB", "GRID V100-8GB"],
    75: ["T4", "Quadro RTX 6000", "GeForce RTX 2070 with Max-Q Design", "GTX 1660 SUPER"],
    80: [
        "a100-sxm4-80gb",
        "nvidia-tesla-a100",
        "NVIDIA A100 80GB PCIe",
        "NVIDIA A100-SXM4-40GB MIG 1g.5gb",
    ],
    86: [
        "NVIDIA GeForce RTX 3050 Ti Laptop GPU",
        "8.6",
        "sm_86",
        "86",
        "A10G",
        "NVIDIA A10-24Q",
        "A6000",
        "rtx3080ti",
    ],
    87: ["Orin (nvgpu)"],
    89: ["4090", "RTX 4090D", "NVIDIA RTX 6000 Ada Generation", "L40S"],
    90: [
        "H100",
        "NVIDIA H100 80GB HBM3",
        "NVIDIA H200 NVL",
        "NVIDIA GH200 480GB",
        "H20-3e",
        "sm_90a",
    ],
    100: ["NVIDIA GB200", "GB200 NVL72", "B200", "10.0"],
    120: ["NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition", "RTX PRO 6000"],
    121: ["NVIDIA GB10"],
    None: ["RTX 7090", "RTX PRO 6000 Rubin", "MI300X", "H1000", "GB400", "DGX", "Quadro 6000"],
}


@pytest.mark.parametrize(
    ("name", "sm"), [(name, sm) for sm, names in NAMES.items() for name in names]
)
def test_gpus_as_people_write_them(name, sm):
    assert parse_gpu(name) == sm


def test_every_product_in_the_table_finds_itself():
    assert all(parse_gpu(name) == sm for sm, names in PRODUCTS.items() for name in names)


def test_generation_is_a_gpu_only_if_it_has_one_architecture():
    assert parse_gpu("Hopper") == 90
    with pytest.raises(cukiln.InputError, match=r"sm_100[^$]*sm_120"):
        parse_gpu("Blackwell")


def test_ambiguous_name_lists_the_choices():
    with pytest.raises(cukiln.InputError) as caught:
        parse_gpu("RTX 6000")
    assert caught.value.evidence.splitlines() == [
        "Quadro RTX 6000 (sm_75)",
        "RTX 6000 Ada (sm_89)",
        "RTX PRO 6000 Blackwell (sm_120)",
    ]
