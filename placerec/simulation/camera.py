"""A camera in the town: colour, and the true depth of every pixel."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from numba import njit

from placerec.geometry.transforms import pose, rotation_from_rpy
from placerec.simulation.raycast import GROUND, SKY, cast_rays
from placerec.simulation.textures import ground_colour, solid_surface

_MAX_RANGE = 400.0  # metres
_R_vehicle_camera = np.array([[0, 0, 1], [-1, 0, 0], [0, -1, 0]])  # of a level camera that looks ahead


@dataclass(frozen=True)
class Lighting:
    sun_azimuth: float = 50.0  # degrees from the world's x axis towards y
    sun_elevation: float = 55.0
    sunlight: float = 0.55  # the direct light on a surface that faces the sun; 1 shows its own colour
    ambient: float = 0.6
    visibility: float = 3000.0  # metres at which haze leaves 5% of the contrast
    haze: tuple[float, float, float] = (0.78, 0.85, 0.93)  # RGB in 0-1; also the sky at the horizon
    zenith: tuple[float, float, float] = (0.25, 0.48, 0.88)


NOON = Lighting()
EVENING = Lighting(200.0, 12.0, 0.6, 0.4, 1500.0, (0.95, 0.72, 0.52), (0.25, 0.3, 0.55))
OVERCAST = Lighting(sunlight=0.1, ambient=0.75, visibility=600.0, haze=(0.76, 0.77, 0.79), zenith=(0.6, 0.62, 0.66))
HAZY = replace(OVERCAST, visibility=120.0)
NIGHT = Lighting(sunlight=0.06, ambient=0.2, visibility=300.0, haze=(0.06, 0.06, 0.1), zenith=(0.01, 0.01, 0.04))


@dataclass(frozen=True, eq=False)
class MountedCamera:
    """A pinhole camera (x right, y down, z forward). Whole pixel coordinates are the centres of pixels."""

    K: np.ndarray  # 3×3
    width: int
    height: int
    T_vehicle_camera: np.ndarray  # 4×4

    @classmethod
    def facing(
        cls, yaw: float, position: tuple[float, float, float], width: int, height: int, focal_length: float
    ) -> "MountedCamera":
        """A level camera at `position` on the vehicle, turned `yaw` degrees left. Other sizes are in pixels."""
        K = np.array([[focal_length, 0, (width - 1) / 2], [0, focal_length, (height - 1) / 2], [0, 0, 1]])
        rotation = rotation_from_rpy(np.radians([0, 0, yaw])) @ _R_vehicle_camera
        return cls(K, width, height, pose(rotation, np.array(position)))

    def scaled(self, scale: float) -> "MountedCamera":
        """The same view with `scale` times the pixels along each side."""
        width, height = max(1, round(self.width * scale)), max(1, round(self.height * scale))
        across, down = width / self.width, height / self.height
        resize = np.array([[across, 0, (across - 1) / 2], [0, down, (down - 1) / 2], [0, 0, 1]])
        return replace(self, K=resize @ self.K, width=width, height=height)

    @cached_property
    def rays(self) -> np.ndarray:
        """H×W×3 unit vectors in the camera's frame. A subclass with a distorting lens overrides this."""
        v, u = np.mgrid[: self.height, : self.width]
        rays = np.stack([u, v, np.ones_like(u)], axis=-1) @ np.linalg.inv(self.K).T
        return rays / np.linalg.norm(rays, axis=-1, keepdims=True)


@dataclass(frozen=True, eq=False)
class View:
    image: np.ndarray  # H×W×3 uint8 RGB
    depth: np.ndarray  # H×W float32, metres along the camera's z axis; inf for the sky

    def save(self, path: Path) -> None:
        """Write the image in the format that the suffix names, making its folder if need be."""
        from PIL import Image  # The small install lacks it.

        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(self.image).save(path, quality=92, compress_level=1)


def render(
    solids: np.ndarray, streets: np.ndarray, T_world_camera: np.ndarray, rays: np.ndarray, lighting: Lighting = NOON
) -> View:
    """What H×W×3 unit `rays` in the camera's frame see. Surfaces are matte, so they look alike from all sides."""
    origin = T_world_camera[:3, 3].copy()
    directions = rays.reshape(-1, 3) @ T_world_camera[:3, :3].T
    # Draws of zero stop every ray at a tree crown's outline, so that foliage has the same surface in all views.
    distances, hits = cast_rays(solids, origin, directions, np.zeros(len(directions)), _MAX_RANGE)
    middle_row = rays[len(rays) // 2]
    pixel_angle = np.linalg.norm(np.diff(middle_row, axis=0), axis=1).max(initial=0)
    sun = rotation_from_rpy(np.radians([0, -lighting.sun_elevation, lighting.sun_azimuth]))[:, 0]
    light = tuple(lighting.sunlight * sun), float(lighting.ambient), float(lighting.visibility)
    sky = np.array([lighting.haze, lighting.zenith], float)
    image = _shade(solids, streets, origin, directions, distances, hits, pixel_angle, light, sky)
    depth = np.where(hits == SKY, np.inf, distances * rays[..., 2].ravel())
    return View(image.reshape(rays.shape), depth.reshape(rays.shape[:2]).astype(np.float32))


@njit(cache=True, nogil=True)
def _shade(
    solids: np.ndarray,
    streets: np.ndarray,
    origin: np.ndarray,
    directions: np.ndarray,
    distances: np.ndarray,
    hits: np.ndarray,
    pixel_angle: float,
    light: tuple,
    sky: np.ndarray,
) -> np.ndarray:
    sun, ambient, visibility = light
    image = np.empty((len(hits), 3), np.uint8)
    for ray in range(len(hits)):
        dx, dy, dz, distance = directions[ray, 0], directions[ray, 1], directions[ray, 2], distances[ray]
        x, y, z = origin[0] + distance * dx, origin[1] + distance * dy, origin[2] + distance * dz
        if hits[ray] == SKY:
            colour, brightness, transmission = (sky[1, 0], sky[1, 1], sky[1, 2]), 1.0, math.sqrt(max(dz, 0.0))
        else:
            pixel_size = distance * pixel_angle
            if hits[ray] == GROUND:
                colour, normal = ground_colour(streets, x, y, pixel_size / math.sqrt(-dz)), (0.0, 0.0, 1.0)
            else:
                colour, normal = solid_surface(solids[hits[ray]], x, y, z, pixel_size)
            brightness = ambient + max(0.0, normal[0] * sun[0] + normal[1] * sun[1] + normal[2] * sun[2])
            transmission = math.exp(-3 * distance / visibility)
        for channel in range(3):
            value = transmission * brightness * colour[channel] + (1 - transmission) * sky[0, channel]
            image[ray, channel] = round(255 * min(value, 1.0))
    return image
