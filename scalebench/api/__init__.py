"""One function per command. Each returns data, and never prints or exits."""

from scalebench.api.measuring import comm, doctor, models, reader, run, tune, verify
from scalebench.api.saved import compare, import_files, load, predict
from scalebench.api.watching import watch
