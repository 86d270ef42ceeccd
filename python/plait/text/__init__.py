"""Text for language models: data files, tokenizers, packing, fine-tuning and generation.

Tokenizers and chat templates need the packages of the extra `text`.
"""

from plait.text._completion import complete as complete
from plait.text._finetune import finetune as finetune
from plait.text._packing import PackedRows as PackedRows
from plait.text._packing import Sample as Sample
from plait.text._records import Record as Record
from plait.text._records import read_records as read_records
from plait.text._settings import Settings as Settings
from plait.text._tokenizer import Tokenizer as Tokenizer
from plait.text._trainer import History as History
