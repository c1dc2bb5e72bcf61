"""The functions of directives that the built-in schedules share. See docs/schedules.md."""

from halyard._core import compute_per_row as compute_per_row
from halyard._core import gpu_blocks_through as gpu_blocks_through
from halyard._core import gpu_compute_per_row as gpu_compute_per_row
from halyard._core import gpu_flatten as gpu_flatten
from halyard._core import gpu_rows as gpu_rows
from halyard._core import gpu_share_row as gpu_share_row
from halyard._core import move_inside as move_inside
from halyard._core import parallel_through as parallel_through
from halyard._core import schedule_attention as schedule_attention
from halyard._core import schedule_attention_gpu as schedule_attention_gpu
from halyard._core import schedule_automatically as schedule_automatically
from halyard._core import schedule_matmul as schedule_matmul
from halyard._core import schedule_matmul_gpu as schedule_matmul_gpu
from halyard._core import schedule_pointwise as schedule_pointwise
from halyard._core import schedule_pointwise_gpu as schedule_pointwise_gpu
from halyard._core import schedule_rows as schedule_rows
from halyard._core import schedule_rows_and_sums as schedule_rows_and_sums
from halyard._core import schedule_rows_gpu as schedule_rows_gpu
from halyard._core import vectorize_store as vectorize_store
