"""Public station ids, and the coordinates that KNMI's archives leave out.

The coordinates are from the station table of the Royal Netherlands Meteorological Institute (KNMI).
"""

from dataclasses import replace

from campaign_jobs.stations.data.places import Place

# id: name, latitude, longitude, elevation in metres
KNMI_STATIONS = {
    "209": ("IJmond", 52.465, 4.518, 0.0),
    "210": ("Valkenburg", 52.171, 4.43, -0.2),
    "215": ("Voorschoten", 52.141, 4.437, -1.1),
    "225": ("IJmuiden", 52.463, 4.555, 4.4),
    "235": ("De Kooy", 52.928, 4.781, 1.2),
    "240": ("Schiphol", 52.318, 4.79, -3.3),
    "242": ("Vlieland", 53.241, 4.921, 10.8),
    "248": ("Wijdenes", 52.634, 5.174, 0.8),
    "249": ("Berkhout", 52.644, 4.979, -2.4),
    "251": ("Hoorn (Terschelling)", 53.392, 5.346, 0.7),
    "257": ("Wijk aan Zee", 52.506, 4.603, 8.5),
    "258": ("Houtribdijk", 52.649, 5.401, 7.3),
    "260": ("De Bilt", 52.1, 5.18, 1.9),
    "265": ("Soesterberg", 52.13, 5.274, 13.9),
    "267": ("Stavoren", 52.898, 5.384, -1.3),
    "269": ("Lelystad", 52.458, 5.52, -3.7),
    "270": ("Leeuwarden", 53.224, 5.752, 1.2),
    "273": ("Marknesse", 52.703, 5.888, -3.3),
    "275": ("Deelen", 52.056, 5.873, 48.2),
    "277": ("Lauwersoog", 53.413, 6.2, 2.9),
    "278": ("Heino", 52.435, 6.259, 3.6),
    "279": ("Hoogeveen", 52.75, 6.574, 15.8),
    "280": ("Eelde", 53.125, 6.585, 5.2),
    "283": ("Hupsel", 52.069, 6.657, 29.1),
    "285": ("Huibertgat", 53.575, 6.399, 0.0),
    "286": ("Nieuw Beerta", 53.196, 7.15, -0.2),
    "290": ("Twenthe", 52.274, 6.891, 34.8),
    "308": ("Cadzand", 51.381, 3.379, 0.0),
    "310": ("Vlissingen", 51.442, 3.596, 8.0),
    "311": ("Hoofdplaat", 51.379, 3.672, 0.0),
    "312": ("Oosterschelde", 51.768, 3.622, 0.0),
    "313": ("Vlakte van de Raan", 51.505, 3.242, 0.0),
    "315": ("Hansweert", 51.447, 3.998, 0.0),
    "316": ("Schaar", 51.657, 3.694, 0.0),
    "319": ("Westdorpe", 51.226, 3.861, 1.7),
    "323": ("Wilhelminadorp", 51.527, 3.884, 1.4),
    "324": ("Stavenisse", 51.596, 4.006, 0.0),
    "330": ("Hoek van Holland", 51.992, 4.122, 11.9),
    "331": ("Tholen", 51.48, 4.193, 0.0),
    "340": ("Woensdrecht", 51.449, 4.342, 19.2),
    "343": ("Rotterdam Geulhaven", 51.893, 4.313, 3.5),
    "344": ("Rotterdam", 51.962, 4.447, -4.3),
    "348": ("Cabauw", 51.97, 4.926, -0.7),
    "350": ("Gilze-Rijen", 51.566, 4.936, 14.9),
    "356": ("Herwijnen", 51.859, 5.146, 0.7),
    "370": ("Eindhoven", 51.451, 5.377, 22.6),
    "375": ("Volkel", 51.659, 5.707, 22.0),
    "377": ("Ell", 51.198, 5.763, 30.0),
    "380": ("Maastricht", 50.906, 5.762, 114.3),
    "391": ("Arcen", 51.498, 6.197, 19.5),
}
# Those that measure temperature, humidity, wind and precipitation in 2015-2024.
KNMI_NETWORK = (
    "215", "235", "240", "249", "251", "260", "267", "269", "270", "273", "275", "277", "278", "279", "280",
    "283", "286", "290", "310", "319", "323", "330", "340", "344", "348", "350", "356", "370", "375", "377",
    "380", "391",
)  # fmt: skip
# NOAA's GHCNh stations in South Africa east of 25° E whose records start before 2012 and reach 2025.
GHCNH_NETWORK = (
    "SFI0000FALE", "SFI0000FAUT", "SFI0000FABE", "SFI0000FAPM", "SFI0000FABM", "SFI0000FAKN", "SFI0000FALA",
    "SFI0000FAWK", "SFI0000FAWB", "SFI0000FAGM", "SFI0000FAEO", "SFI0000FAHS", "SFI0000FAPN", "SFI0000FAUL",
    "SFI0000FALY", "SFI0000FANC", "SFI0000FAWI", "SFM00068495", "SFM00068497", "SFM00068397", "SFM00068585",
    "SFM00068843", "SFM00068579", "SFM00068400", "SFM00068577", "SFM00068558", "SFM00068449", "SFM00068355",
    "SFM00068747",
)  # fmt: skip
# The stations of those two networks that lie within 20 km of the Natural Earth 1:10m coastline.
COASTAL = (
    "215", "235", "240", "251", "267", "270", "277", "286", "310", "319", "323", "330", "340", "344",
    "SFI0000FALE", "SFM00068495", "SFM00068497", "SFM00068397", "SFM00068585", "SFM00068843", "SFM00068579",
)  # fmt: skip


def described(place: Place, layout: str) -> Place:
    """A publisher's station, with what we know of it beyond its file."""
    if layout == "KNMI" and place.id in KNMI_STATIONS:
        place = Place(place.id, *KNMI_STATIONS[place.id])
    if place.id in {"KNMI": KNMI_NETWORK, "NOAA GHCNh": GHCNH_NETWORK}.get(layout, ()):
        place = replace(place, extra=(("coastal", str(place.id in COASTAL).lower()),), by_name=False)
    return place
