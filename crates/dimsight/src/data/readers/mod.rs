//! The [`reader::DatasetReader`] trait, layout detection, and one module for each layout.

pub(crate) mod arrays;
mod binary;
mod cifar;
mod class_directories;
mod csv;
mod csv_columns;
pub(crate) mod detect;
mod file_list;
mod grouping;
pub(crate) mod idx;
mod label_files;
mod npz;
mod parquet;
mod parquet_validation;
mod path_resolver;
mod raw_images;
pub(crate) mod reader;
mod reconcile;
pub(crate) mod split_directories;
mod svhn;
mod voc;
mod voc_annotation;
