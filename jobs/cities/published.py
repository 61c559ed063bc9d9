"""The test R² of Akazan et al. (2025), arXiv:2505.22686, one run each.

The figures are from the result files and saved notebooks in the authors' repository. The paper's tables may
differ. Their errors are not in physical units, so only R² can be compared.
"""

from campaign_jobs.cities.task import SAME_DAY, TARGETS

_CONDITIONS = [(city, target) for city in ("abidjan", "kigali") for target in TARGETS]
_ROWS = {
    "lstm": (0.8349, 0.8539, 0.2625, 0.7416, 0.8593, 0.2145),
    "gru": (0.8298, 0.8496, 0.2683, 0.7509, 0.8564, 0.2158),
    "bilstm": (0.8550, 0.8521, 0.2501, 0.7548, 0.8552, 0.2251),
    "bigru": (0.8585, 0.8520, 0.2394, 0.7556, 0.8484, 0.2055),
    "ensemble": (0.8574, 0.8534, 0.2634, 0.7530, 0.8537, 0.1949),
    SAME_DAY: (0.9986, 0.5171, 0.2698, 0.9998, 0.4966, 0.2463),
    "tkan": (None, 0.5933, None, None, None, None),
    "tkan-silu": (None, 0.8464, 0.2564, 0.7580, 0.8516, 0.2315),  # their "Simple TKAN"
    "tkan-gelu": (0.8574, None, 0.2487, 0.7616, None, 0.2247),
}
R2 = {
    (city, target, model): value
    for model, row in _ROWS.items()
    for (city, target), value in zip(_CONDITIONS, row, strict=True)
    if value is not None
}
