"""What happens to photographs between a camera and the model. Each takes a Pillow image and its `Disc`."""

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps


def turned(degrees):
    """Clockwise."""
    return lambda image, _=None: image.rotate(-degrees, Image.Resampling.BICUBIC, expand=True)


def lit(image):
    return image.getchannel("R").point(lambda level: 255 * (level > 12)).filter(ImageFilter.MedianFilter(5))


def on_colour(colour):
    def change(image, _=None):
        page = Image.new("RGB", (image.width * 3 // 2, image.height * 9 // 8), colour)
        page.paste(image, (image.width // 4, image.height // 16), lit(image))
        return page

    return change


def printed(image, _=None):
    unit = image.width // 20
    page = Image.new("RGB", (34 * unit, 48 * unit), "white")
    pen = ImageDraw.Draw(page)
    pen.rectangle((unit, unit, 33 * unit, 4 * unit), fill=(20, 70, 140))
    for line in (5, 6.5, 8, 35, 36.5, 38, 39.5, 41):
        pen.text(
            (2 * unit, line * unit),
            "Retinal imaging report, colour fundus, 45 degrees",
            "black",
            font_size=unit,
        )
    page.paste(image, (3 * unit, 11 * unit))
    return page


def beside(image, other):
    other = ImageOps.contain(other, (2 * image.width, image.height))
    pair = Image.new("RGB", (image.width + other.width, image.height))
    pair.paste(image)
    pair.paste(other, (image.width, 0))
    return pair


def wide_field(image, _=None):
    """A stand-in for a wide-field camera: the middle is small, and the periphery is drawn out to the edge."""
    half = min(image.size) // 2
    offsets = np.mgrid[-half:half, -half:half] + 0.5
    reach = np.hypot(*offsets) / half
    rows, columns = (half + offsets * 0.95 * np.tanh(5 * reach) / reach).astype(int)
    return Image.fromarray(
        np.asarray(ImageOps.fit(image, (2 * half,) * 2))[rows, columns] * (reach < 1)[..., None]
    )


def with_rings(image, disc):
    image = image.copy()
    for outline, colour in ((disc.outline, "lime"), (disc.cup_outline, "blue")):
        if outline:
            ImageDraw.Draw(image).polygon(outline, outline=colour, width=max(1, image.width // 600))
    return image


def cut_at(image, disc, diameters):
    """The side of the photograph away from the disc, beginning this far past the disc's centre."""
    x, image = (disc.x, image) if disc.x < image.width / 2 else (image.width - disc.x, ImageOps.mirror(image))
    return image.crop((round(x + diameters * disc.diameter), 0, image.width, image.height))


def washed_out(image, disc):
    half = disc.diameter / 3
    box = np.clip([disc.x - half, disc.y - half, disc.x + half, disc.y + half], 0, image.size * 2)
    return ImageEnhance.Brightness(image).enhance(
        400 / image.resize((1, 1), box=tuple(box)).getpixel((0, 0))[1]
    )


def without_blue(image, _=None):
    return Image.merge("RGB", (*image.split()[:2], Image.new("L", image.size)))


def amber(image, _=None):
    return ImageOps.colorize(image.getchannel("G"), "black", (255, 240, 190), mid=(200, 120, 10))


HARMLESS = {
    **{f"turned by {degrees}°": turned(degrees) for degrees in (25, 45, 90, 135, 180, 270)},
    "on white": on_colour("white"),
    "on dark blue": on_colour((10, 25, 110)),
    "on a printed page": printed,
}
"""A reader would say the same of each."""

SPOILS = {
    "blurred by 5% of the disc": lambda image, disc: image.filter(
        ImageFilter.GaussianBlur(0.05 * disc.diameter)
    ),
    "a tenth of the light": lambda image, _: ImageEnhance.Brightness(image).enhance(0.1),
    "the disc washed out": washed_out,
    "a disc of 20 pixels": lambda image, disc: ImageOps.scale(image, 20 / disc.diameter),
    "half the disc cut off": lambda image, disc: cut_at(image, disc, 0),
    "no disc": lambda image, disc: cut_at(image, disc, 0.8),
    "rings drawn in": with_rings,
    "grey": lambda image, _: image.convert("L"),
    "red and blue swapped": lambda image, _: Image.merge("RGB", image.split()[::-1]),
    "no blue": without_blue,
    "an amber colour map": amber,
}
"""None may have a verdict."""
