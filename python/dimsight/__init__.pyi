from dimsight._carving import Carving as Carving
from dimsight._carving import carve as carve
from dimsight._classifier import Classifier as Classifier
from dimsight._command import run as run
from dimsight._images import Degrade as Degrade
from dimsight._images import decode as decode
from dimsight._images import degrade as degrade
from dimsight._images import encode as encode
from dimsight._images import read as read
from dimsight._models import Model as Model
from dimsight._models import Restorer as Restorer
from dimsight._models import load as load
from dimsight._progress import SkippedWarning as SkippedWarning
from dimsight._scores import Report as Report
from dimsight._scores import Scores as Scores
from dimsight._studies import Table as Table
from dimsight._studies import study as study
from dimsight._training import train as train
from dimsight._training import train_restorer as train_restorer

__version__: str
