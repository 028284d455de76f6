//! Row-major 2D arrays for photos and masks, with distance transforms and connected components.

use std::ops::{Index, IndexMut};

use super::camera::Pixel;
use crate::frame::{Color, Frame, Size};

pub(super) type Mask = Bitmap<bool>;
pub(super) type Photo = Bitmap<[u8; 3]>;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Bitmap<T> {
    pub size: Size,
    pub values: Vec<T>,
}

/// Returns the coordinates of the bottom right corner of an image of `size`.
pub(super) fn get_far_corner(size: Size) -> Pixel {
    Pixel::new(size.width as f64, size.height as f64)
}

impl<T: Copy> Bitmap<T> {
    pub fn filled(size: Size, value: T) -> Self {
        Self { size, values: vec![value; size.pixel_count()] }
    }

    pub fn from_fn(size: Size, mut compute_value: impl FnMut(usize, usize) -> T) -> Self {
        let mut values = Vec::with_capacity(size.pixel_count());
        (0..size.height).for_each(|y| values.extend((0..size.width).map(|x| compute_value(x, y))));
        Self { size, values }
    }

    pub fn map<U>(&self, transform: impl Fn(T) -> U) -> Bitmap<U> {
        Bitmap { size: self.size, values: self.values.iter().map(|&value| transform(value)).collect() }
    }

    pub fn zip<U: Copy, V>(&self, other: &Bitmap<U>, combine: impl Fn(T, U) -> V) -> Bitmap<V> {
        Bitmap {
            size: self.size,
            values: self.values.iter().zip(&other.values).map(|(&a, &b)| combine(a, b)).collect(),
        }
    }

    pub fn row(&self, y: usize) -> &[T] {
        &self.values[y * self.size.width..][..self.size.width]
    }

    pub fn row_mut(&mut self, y: usize) -> &mut [T] {
        &mut self.values[y * self.size.width..][..self.size.width]
    }

    /// Returns the column and row that contain `pixel`, or `None` if it is outside the image.
    #[inline]
    pub fn locate_pixel(&self, pixel: Pixel) -> Option<(usize, usize)> {
        let far_corner = get_far_corner(self.size);
        (pixel.x >= 0.0 && pixel.y >= 0.0 && pixel.x < far_corner.x && pixel.y < far_corner.y)
            .then_some((pixel.x as u32 as usize, pixel.y as u32 as usize))
    }

    #[inline]
    pub fn get_pixel(&self, pixel: Pixel) -> Option<T> {
        self.locate_pixel(pixel).map(|coordinates| self[coordinates])
    }

    pub fn resize_nearest(&self, size: Size) -> Self {
        let map_to_source = |index: usize, source_length: usize, target_length: usize| {
            (2 * index + 1) * source_length / (2 * target_length)
        };
        let columns: Vec<usize> = (0..size.width).map(|x| map_to_source(x, self.size.width, size.width)).collect();
        let rows: Vec<usize> = (0..size.height).map(|y| map_to_source(y, self.size.height, size.height)).collect();
        Self::from_fn(size, |x, y| self[(columns[x], rows[y])])
    }
}

impl<T> Index<(usize, usize)> for Bitmap<T> {
    type Output = T;

    fn index(&self, (x, y): (usize, usize)) -> &T {
        &self.values[y * self.size.width + x]
    }
}

impl<T> IndexMut<(usize, usize)> for Bitmap<T> {
    fn index_mut(&mut self, (x, y): (usize, usize)) -> &mut T {
        &mut self.values[y * self.size.width + x]
    }
}

impl Photo {
    pub fn from_frame(frame: &Frame) -> Self {
        let (frame, pixel_count) = (frame.to_color(Color::Rgb), frame.size.pixel_count());
        let (black, scale) = (frame.levels.black, 255.0 / frame.levels.span());
        let read_color =
            |pixel| [0, 1, 2].map(|plane| ((frame.values[plane * pixel_count + pixel] - black) * scale + 0.5) as u8);
        Self { size: frame.size, values: (0..pixel_count).map(read_color).collect() }
    }

    pub fn to_frame(&self) -> Frame {
        let values = (0..3).flat_map(|plane| self.values.iter().map(move |color| f32::from(color[plane]))).collect();
        Frame { size: self.size, channels: 3, values, ..Frame::default() }
    }

    pub fn fit_within(&self, max_size: usize) -> Self {
        let size = self.size.fit_within(max_size);
        if size == self.size { self.clone() } else { Self::from_frame(&self.to_frame().resize(size)) }
    }
}

impl Mask {
    pub fn count_foreground(&self) -> usize {
        self.values.iter().filter(|&&is_set| is_set).count()
    }

    pub fn intersect(&self, other: &Self) -> Self {
        self.zip(other, |a, b| a & b)
    }

    pub fn union(&self, other: &Self) -> Self {
        self.zip(other, |a, b| a | b)
    }

    pub fn subtract(&self, other: &Self) -> Self {
        self.zip(other, |a, b| a & !b)
    }

    /// Returns a grayscale frame with a white foreground on a black background.
    pub fn to_frame(&self) -> Frame {
        let values = self.map(|is_set| if is_set { 255.0 } else { 0.0 }).values;
        Frame { size: self.size, channels: 1, values, ..Frame::default() }
    }

    /// Returns each pixel's approximate distance, in pixels, to the nearest pixel that equals `value`.
    pub fn compute_distance_transform(&self, value: bool) -> Bitmap<f32> {
        // The 3-4 chamfer metric is within 6% of the Euclidean distance.
        const MAX_DISTANCE: i16 = i16::MAX - 4;
        let mut distances = self.map(|current| if current == value { 0 } else { MAX_DISTANCE });
        let width = self.size.width;
        for _ in 0..2 {
            let mut previous_row = vec![MAX_DISTANCE; width + 2];
            for row in distances.values.chunks_exact_mut(width) {
                for (((current, left), middle), right) in
                    row.iter_mut().zip(&previous_row).zip(&previous_row[1..]).zip(&previous_row[2..])
                {
                    *current = (*current).min(middle + 3).min(left.min(right) + 4);
                }
                let mut previous = MAX_DISTANCE;
                for current in &mut *row {
                    previous = (*current).min(previous + 3);
                    *current = previous;
                }
                previous_row[1..=width].copy_from_slice(row);
            }
            distances.values.reverse();
        }
        distances.map(|distance| f32::from(distance) / 3.0)
    }

    /// Returns each pixel's distance to the outline: positive inside the mask, and negative outside.
    pub fn compute_signed_distance(&self) -> Bitmap<f32> {
        let apply_sign = |inside: f32, outside: f32| if inside > 0.0 { inside - 0.5 } else { 0.5 - outside };
        self.compute_distance_transform(false).zip(&self.compute_distance_transform(true), apply_sign)
    }

    pub fn dilate(&self, radius: f32) -> Self {
        self.compute_distance_transform(true).map(|distance| distance <= radius)
    }

    pub fn erode(&self, radius: f32) -> Self {
        self.compute_distance_transform(false).map(|distance| distance > radius)
    }

    /// Returns the indices into `values` of each 4-connected foreground component.
    pub fn find_connected_components(&self) -> Vec<Vec<usize>> {
        let (mut unvisited, width, mut components) = (self.values.clone(), self.size.width, Vec::new());
        for seed in 0..unvisited.len() {
            if !std::mem::take(&mut unvisited[seed]) {
                continue;
            }
            let (mut component, mut visited_count) = (vec![seed], 0);
            while let Some(&index) = component.get(visited_count) {
                let x = index % width;
                let row_neighbors = [(x > 0).then(|| index - 1), (x + 1 < width).then_some(index + 1)];
                let neighbors =
                    row_neighbors.into_iter().chain([index.checked_sub(width), Some(index + width)]).flatten();
                component.extend(neighbors.filter(|&next| unvisited.get_mut(next).is_some_and(std::mem::take)));
                visited_count += 1;
            }
            components.push(component);
        }
        components
    }
}
