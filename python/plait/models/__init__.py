"""Published language models: the Llama family and GPT-2, in the folders that transformers uses."""

from plait.models._gpt2 import GPT2 as GPT2
from plait.models._hub import locate as locate
from plait.models._language_model import LanguageModel as LanguageModel
from plait.models._llama import Llama as Llama
from plait.models._loading import from_config as from_config
from plait.models._loading import load as load
