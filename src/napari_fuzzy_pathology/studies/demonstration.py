"""The whole job, on a real section that needs no download."""

from dataclasses import dataclass

from .. import samples
from ..cells.classes import classify_nuclei
from ..cells.result import Cells
from ..colours.pixel_clusters import Segmentation, segment
from ..image.rgb import RGB
from ..nuclei.search import find_nuclei
from ..progress import Progress, in_turns, silent
from ..results.figures import create_figure, draw_image
from ..results.heatmap_overlay import render_heatmap
from ..results.overlays import draw_outlines, render_clusters
from ..storage import PathLike
from ..tissue.heatmaps import Heatmap
from ..tissue.tissue_map import map_tissue


@dataclass(frozen=True, eq=False)
class Demonstration:
    """The colours, nuclei and tissue types of an immunostained section of colon."""

    section: RGB
    clusters: Segmentation
    nuclei: Cells
    heatmap: Heatmap

    def sentences(self) -> list[str]:
        return [
            f"Found {len(self.nuclei.table)} nuclei in a section of colon, in two groups.",
            f"Mapped its tissue: {self.heatmap.shares[0]:.0%} of it is epithelium.",
        ]

    def write_picture(self, path: PathLike) -> None:
        pictures = {
            "Colon, immunohistochemistry": self.section,
            "Its colours (FCMGWO)": render_clusters(self.clusters),
            "Nuclei in two groups; yellow is unsure": draw_outlines(self.section, self.nuclei),
            "Tissue types; yellow is unsure": render_heatmap(self.section, self.heatmap),
        }
        with create_figure(path, 2, 2, (4.6, 4.8)) as panels:
            for panel, (title, picture) in zip(panels, pictures.items(), strict=True):
                draw_image(panel, picture, title)


def demonstrate(progress: Progress = silent) -> Demonstration:
    section = samples.immunohistochemistry()
    colours, finding, sorting, mapping = in_turns(progress, 4)
    clusters = segment(section, "fcmgwo", n_clusters=4, progress=colours)
    nuclei = find_nuclei(section, progress=finding)
    cells = classify_nuclei(nuclei, section, n_clusters=2, progress=sorting)
    return Demonstration(section, clusters, cells, map_tissue(section, progress=mapping).heatmap)
