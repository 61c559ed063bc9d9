"""The names and sizes that the whole study shares. Loads nothing, so that `submit` can import it."""

UNITS = {
    "temperature": "°C",
    "pressure": "hPa",
    "humidity": "%",
    "wind_speed": "m/s",
    "wind_direction": "°",
    "precipitation": "mm",
}
VARIABLES = tuple(UNITS)
TARGETS = ("temperature", "pressure", "humidity", "wind_speed")
LABELS = ("temperature", "precipitation", "humidity", "wind_speed")

HOURS_IN = 12  # the study's, and the defaults of `history` and `horizon`
HOURS_OUT = 48
LEADS = (3, 6, 9, 12, 24, 48)  # the leads that the study tabulates

SYNTHETIC = "builtin:synthetic"  # the value of `data` that names the made-up network
FILES = ("observations.parquet", "stations.csv")
HOW_TO_GET_DATA = (
    "Run `campaign data fetch knmi --out data/stations` for an open Dutch network, "
    "or `campaign data import FILES --out data/stations` for your own."
)
