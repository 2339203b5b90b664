"""Whether a figure's legends hide anything."""

from matplotlib.collections import PolyCollection
from matplotlib.transforms import Bbox


def covered(figure):
    """Return the lines, bands and bars that pass under a legend."""
    figure.draw_without_rendering()
    legends = [ax.get_legend().get_window_extent() for ax in figure.axes if ax.get_legend()]
    found = []
    for ax in figure.axes:
        shapes = [(line, line.get_path(), False) for line in ax.lines]
        shapes += [(bar, bar.get_path(), True) for bar in ax.patches]
        bands = (each for each in ax.collections if isinstance(each, PolyCollection))
        shapes += [(band, path, True) for band in bands for path in band.get_paths()]
        for box in filter(None, (Bbox.intersection(legend, ax.bbox) for legend in legends)):
            for artist, path, filled in shapes:
                drawn = artist.get_transform().transform_path(path)
                if len(drawn) and drawn.intersects_bbox(box, filled):
                    found.append(artist)
    return found
