"""A map from a merged cloud, which has no scans and no trajectory. `mapping.map_cloud` takes these steps.

1. `loading` streams the files into `blocks`, which hold the cloud downsampled.
2. `up` finds the direction against gravity.
3. `floors` finds where a sensor could stand.
4. `rendering` shows what it would see from there, and each such view becomes a place.

`tiles` tells a folder of tiles from a folder of scans.
"""
