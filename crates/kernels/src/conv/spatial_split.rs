//! Splits the images of a batch that is too small to fill the lanes into overlapping regions, each of which occupies a
//! lane.

use std::ops::Range;

use rayon::prelude::*;

use super::params::ConvParams;
use super::tiling::Tiling;
use crate::Shape;
use crate::tensor::compute_items_per_task;

/// The cost of copying one value to or from a region, in vector multiply-adds.
const COPY_COST: usize = 5;

pub(super) struct SpatialSplit {
    pub full_params: ConvParams,
    pub region_params: ConvParams,
    pub input_layout: SplitLayout,
    pub output_layout: SplitLayout,
}

/// The mapping between the full input or output feature maps, which form one group, and their regions.
pub(super) struct SplitLayout {
    full_shape: Shape,
    region_shape: Shape,
    image_count: usize,
    lanes: usize,
    x_axis: SplitAxis,
    y_axis: SplitAxis,
}

#[derive(Clone)]
struct SplitAxis {
    region_count: usize,
    /// Region `i` starts at coordinate `i × stride − leading_padding`.
    stride: usize,
    leading_padding: usize,
    /// The region coordinates that correspond to coordinates of the full feature map.
    valid_range: Range<usize>,
}

impl SplitAxis {
    /// Returns the axis of the input and the axis of the output.
    fn new_pair(params: ConvParams, length: usize, region_count: usize) -> [Self; 2] {
        let (stride, output_len) = (params.stride, length.div_ceil(params.stride).div_ceil(region_count));
        let leading_outputs = if region_count > 1 { params.padding().div_ceil(stride) } else { 0 };
        let input_len = if region_count > 1 {
            (leading_outputs + output_len - 1) * stride + params.kernel_size - params.padding()
        } else {
            length
        };
        [
            Self {
                region_count,
                stride: output_len * stride,
                leading_padding: leading_outputs * stride,
                valid_range: 0..input_len,
            },
            Self {
                region_count,
                stride: output_len,
                leading_padding: leading_outputs,
                valid_range: leading_outputs..leading_outputs + output_len,
            },
        ]
    }

    /// Returns the coordinates of `region` that lie within a full axis of `length`, and the full coordinate of the
    /// first one.
    fn intersect_region(&self, region: usize, length: usize) -> (Range<usize>, usize) {
        let origin = region * self.stride;
        let start = self.valid_range.start.max(self.leading_padding.saturating_sub(origin));
        (
            start..self.valid_range.end.min((length + self.leading_padding).saturating_sub(origin)),
            origin + start - self.leading_padding,
        )
    }
}

impl SpatialSplit {
    pub fn new(
        full_params: ConvParams,
        image_count: usize,
        lanes: usize,
        [column_count, row_count]: [usize; 2],
    ) -> Self {
        let [x_axis, output_x_axis] = SplitAxis::new_pair(full_params, full_params.input_shape.width, column_count);
        let [y_axis, output_y_axis] = SplitAxis::new_pair(full_params, full_params.input_shape.height, row_count);
        let region_params = ConvParams {
            input_shape: Shape {
                width: x_axis.valid_range.end,
                height: y_axis.valid_range.end,
                ..full_params.input_shape
            },
            ..full_params
        };
        Self {
            full_params,
            region_params,
            input_layout: SplitLayout {
                full_shape: full_params.input_shape,
                region_shape: region_params.input_shape,
                image_count,
                lanes,
                x_axis,
                y_axis,
            },
            output_layout: SplitLayout {
                full_shape: full_params.output_shape(),
                region_shape: region_params.output_shape(),
                image_count,
                lanes,
                x_axis: output_x_axis,
                y_axis: output_y_axis,
            },
        }
    }

    /// Returns the cheapest split, or `None` if the unsplit convolution is cheaper.
    pub fn select_by_cost(full_params: ConvParams, image_count: usize, lanes: usize) -> Option<Self> {
        if 2 * image_count > lanes {
            return None;
        }
        let estimate_cost = |params| Tiling::select_by_cost(params).estimate_cost(full_params.out_channels);
        let copy_cost = COPY_COST
            * image_count
            * (full_params.input_shape.element_count() + full_params.output_shape().element_count());
        let region_counts = [1, rayon::current_num_threads()].map(|group_count| group_count * lanes / image_count);
        let grids = region_counts.into_iter().flat_map(|region_count| {
            (1..=region_count).map(move |column_count| [column_count, region_count / column_count])
        });
        let splits = grids.map(|grid| Self::new(full_params, image_count, lanes, grid));
        splits
            .min_by_key(|split| estimate_cost(split.region_params))
            .filter(|split| estimate_cost(split.region_params) + copy_cost < estimate_cost(full_params))
    }
}

impl SplitLayout {
    /// Returns the number of values in all regions, including padding lanes.
    pub fn len(&self) -> usize {
        self.region_shape.element_count() * self.region_count().next_multiple_of(self.lanes)
    }

    /// Copies `full` into `regions`. Values that have no counterpart in `full` are set to zero.
    pub fn split(&self, full: &[f32], regions: &mut [f32]) {
        let (lanes, channels, plane_len) =
            (self.lanes, self.region_shape.channels, self.region_shape.pixel_count() * self.lanes);
        regions.par_chunks_mut(plane_len).enumerate().with_min_len(compute_items_per_task(plane_len)).for_each(
            |(index, plane)| {
                let (group, source) =
                    (index / channels, &full[index % channels * self.full_shape.pixel_count() * lanes..]);
                plane.fill(0.0);
                for region in group * lanes..self.region_count().min((group + 1) * lanes) {
                    self.for_each_offset(region, |region_offset, full_offset| {
                        plane[region_offset] = source[full_offset]
                    });
                }
            },
        );
    }

    /// Applies the transpose of [`Self::split`], which sums overlapping regions.
    pub fn merge(&self, regions: &[f32], full: &mut [f32]) {
        let (lanes, plane_len) = (self.lanes, self.full_shape.pixel_count() * self.lanes);
        full.par_chunks_mut(plane_len).enumerate().with_min_len(compute_items_per_task(plane_len)).for_each(
            |(channel, plane)| {
                plane.fill(0.0);
                for region in 0..self.region_count() {
                    let source = &regions[(region / lanes * self.region_shape.channels + channel)
                        * self.region_shape.pixel_count()
                        * lanes..];
                    self.for_each_offset(region, |region_offset, full_offset| {
                        plane[full_offset] += source[region_offset]
                    });
                }
            },
        );
    }

    fn region_count(&self) -> usize {
        self.image_count * self.x_axis.region_count * self.y_axis.region_count
    }

    /// Calls `visit` for each valid pixel of `region`, with its offsets in a plane of the region's group and in a full
    /// plane.
    #[inline(always)]
    fn for_each_offset(&self, region: usize, mut visit: impl FnMut(usize, usize)) {
        let (lanes, image, grid_index) = (self.lanes, region % self.image_count, region / self.image_count);
        let (columns, left) =
            self.x_axis.intersect_region(grid_index % self.x_axis.region_count, self.full_shape.width);
        let (rows, top) = self.y_axis.intersect_region(grid_index / self.x_axis.region_count, self.full_shape.height);
        for (row, y) in rows.zip(top..) {
            let region_offset = (row * self.region_shape.width + columns.start) * lanes + region % lanes;
            let full_offset = (y * self.full_shape.width + left) * lanes + image;
            (0..columns.len()).for_each(|column| visit(region_offset + column * lanes, full_offset + column * lanes));
        }
    }
}
