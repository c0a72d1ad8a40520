"""The slope of real terrain, by `gradient`. Give a file name to save a map.

The heights are matplotlib's sample of the Jacksboro fault in Tennessee.
"""

import math
import sys

import numpy as np
import torch
from matplotlib import cbook
from matplotlib.figure import Figure

import dimwise as dw

METRES_PER_DEGREE = 111_195


def main() -> None:
    survey = cbook.get_sample_data("jacksboro_fault_dem.npz")
    heights = torch.from_numpy(survey["elevation"])  # int16 metres, which need no cast
    latitude = math.radians(float(survey["ymin"] + survey["ymax"]) / 2)
    spacing = [
        float(survey["dy"]) * METRES_PER_DEGREE,
        float(survey["dx"]) * METRES_PER_DEGREE * math.cos(latitude),
    ]

    rises = dw.gradient(heights, spacing=spacing, edge_order=2)
    slope = torch.hypot(*rises).atan().rad2deg()

    in_numpy = np.gradient(heights.double().numpy(), *spacing, edge_order=2)
    np.testing.assert_allclose(rises, in_numpy, rtol=1e-7, atol=1e-12)
    deviation, mean = dw.std_mean(slope)
    print(
        f"Over {slope.numel():,} points, the mean slope is {mean:.1f} +- {deviation:.1f} degrees,"
    )
    print(f"and the steepest slope is {dw.amax(slope):.1f}.")

    if len(sys.argv) > 1:
        figure = Figure(figsize=(11, 4), layout="constrained")
        maps = (("height (m)", heights, "terrain"), ("slope (degrees)", slope, "magma"))
        for axes, (label, values, colours) in zip(figure.subplots(1, 2), maps, strict=True):
            image = axes.imshow(values.numpy(), cmap=colours, aspect=spacing[0] / spacing[1])
            figure.colorbar(image, label=label)
            axes.set_axis_off()
        figure.savefig(sys.argv[1])


if __name__ == "__main__":
    main()
