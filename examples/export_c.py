"""Export a function to C, and build a program that takes Newton steps with it."""

import shutil
import subprocess
from pathlib import Path

import symgd as sg

MAIN = r"""
#include <stdio.h>

void pair_gradient(const double *at, double *out, double depth, double sigma);
void pair_hessian(const double *at, double *out, double depth, double sigma);

int main(void)
{
    double r = 1.0, slope, curvature;
    for (int step = 0; step < 20; step++) {
        pair_gradient(&r, &slope, 0.25, 1.0);
        pair_hessian(&r, &curvature, 0.25, 1.0);
        r -= slope / curvature;
    }
    printf("%.12f", r);
    return 0;
}
"""

lennard_jones = sg.compile("4*depth*((sigma/r)^12 - (sigma/r)^6)", "r")
Path("pair.c").write_text(lennard_jones.source("c", name="pair"))
Path("pair_main.c").write_text(MAIN)
print(Path("pair.c").read_text())

if compiler := shutil.which("cc"):
    subprocess.run([compiler, "-std=c99", "pair_main.c", "pair.c", "-lm", "-o", "pair"], check=True)
    distance = float(subprocess.check_output(["./pair"]))
    print("The energy is least at r =", distance)
    assert abs(distance - 2 ** (1 / 6)) < 1e-10
