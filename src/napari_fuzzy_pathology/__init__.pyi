from .clustering.cmeans import fcm as fcm
from .clustering.grey_wolf import fcm_gwo as fcm_gwo
from .clustering.indices import validity as validity
from .clustering.partition import Partition as Partition
from .errors import InputError as InputError
from .segmentation.pixel_clusters import Segmentation as Segmentation
from .segmentation.pixel_clusters import segment as segment
from .segmentation.preprocessing import preprocess as preprocess
