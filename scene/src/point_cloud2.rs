//! Conversion between scans and `sensor_msgs/PointCloud2`.

use crate::Scan;
use crate::messages::{Header, PointCloud2, PointField};
use crate::records::{Decoder, Field, LayoutError, MAX_POINTS, Scalar};

impl PointCloud2 {
    /// Creates a packed FLOAT32 cloud, which is the layout that RViz renders.
    pub fn from_scan(header: Header, scan: &Scan) -> Self {
        let names = &["x", "y", "z", "rgb"][..if scan.cloud.colours.is_some() { 4 } else { 3 }];
        let field = |(name, index): (&&str, u32)| PointField {
            name: name.to_string(),
            offset: 4 * index,
            datatype: PointField::FLOAT32,
            count: 1,
        };
        let mut data = Vec::with_capacity(scan.cloud.len() * 4 * names.len());
        for (index, position) in scan.positions().enumerate() {
            data.extend(position.into_iter().flat_map(|value| (value as f32).to_le_bytes()));
            if let Some([red, green, blue]) = scan.cloud.colours.as_ref().map(|colours| colours[index]) {
                data.extend([blue, green, red, 0]);
            }
        }
        Self {
            header,
            height: 1,
            width: scan.cloud.len() as u32,
            fields: names.iter().zip(0..).map(field).collect(),
            is_bigendian: false,
            point_step: 4 * names.len() as u32,
            row_step: data.len() as u32,
            data,
            is_dense: true,
        }
    }

    /// Decodes the finite points. `is_dense` is ignored, because drivers set it wrongly.
    pub fn to_scan(&self) -> Result<Scan, LayoutError> {
        let point_count = u64::from(self.width) * u64::from(self.height);
        if point_count > MAX_POINTS as u64 {
            return Err(LayoutError::TooManyPoints(point_count));
        }
        if point_count == 0 {
            return Ok(Scan::default());
        }
        let fields: Vec<Field> = self.fields.iter().filter_map(convert_field).collect();
        let mut decoder = Decoder::new(&fields, self.point_step as usize, self.is_bigendian)?;
        let row_length = u64::from(self.width) * u64::from(self.point_step);
        let matches_data_length = |step: u64| step * u64::from(self.height) == self.data.len() as u64;
        // Drivers leave `row_step` at zero or stale, so unpadded rows are accepted with any `row_step`.
        let padded = row_length.max(self.row_step.into());
        let row_step = [padded, row_length].into_iter().find(|&step| matches_data_length(step));
        let expected = padded * u64::from(self.height);
        let row_step = row_step.ok_or(LayoutError::WrongLength { actual: self.data.len(), expected })?;
        decoder.reserve(point_count as usize);
        for row in self.data.chunks_exact(row_step as usize) {
            decoder.decode(&row[..row_length as usize]);
        }
        Ok(decoder.finish())
    }

    /// Whether `row_step` disagrees with the length of the data.
    pub fn has_stale_row_step(&self) -> bool {
        u64::from(self.row_step) * u64::from(self.height) != self.data.len() as u64
    }
}

fn convert_field(field: &PointField) -> Option<Field> {
    let scalar = match field.datatype {
        PointField::INT8 => Scalar::I8,
        PointField::UINT8 => Scalar::U8,
        PointField::INT16 => Scalar::I16,
        PointField::UINT16 => Scalar::U16,
        PointField::INT32 => Scalar::I32,
        PointField::UINT32 => Scalar::U32,
        PointField::FLOAT32 => Scalar::F32,
        PointField::FLOAT64 => Scalar::F64,
        _ => return None,
    };
    Some(Field { name: field.name.clone(), offset: field.offset as usize, scalar })
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::Cloud;

    fn create_scan() -> Scan {
        Cloud { positions: vec![[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]], colours: Some(vec![[200, 1, 2], [3, 4, 5]]) }.into()
    }

    #[test]
    fn stale_row_step_is_accepted_and_truncated_data_is_rejected() {
        let cloud = PointCloud2::from_scan(Header::default(), &create_scan());
        assert!(!cloud.has_stale_row_step());
        for row_step in [0, 7, 4096] {
            let stale = PointCloud2 { row_step, ..cloud.clone() };
            assert!(stale.has_stale_row_step());
            assert_eq!(stale.to_scan().unwrap(), create_scan());
        }
        let truncated = PointCloud2 { data: cloud.data[..31].to_vec(), ..cloud };
        assert_eq!(truncated.to_scan(), Err(LayoutError::WrongLength { actual: 31, expected: 32 }));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn every_layout_gives_the_same_points(
            points in vec((any::<[i8; 3]>(), any::<[u8; 3]>(), prop::bool::weighted(0.8)), 12),
            order in Just(vec![0, 1, 2, 3]).prop_shuffle(),
            gaps in vec(0..9_usize, 4),
            (doubles, big_endian, float_colour) in any::<(bool, bool, bool)>(),
            height in prop::sample::select(vec![1, 3, 12]),
            row_padding in 0..9_usize,
        ) {
            let (mut fields, mut data, mut point_step) = (Vec::new(), Vec::new(), 0);
            for (index, &(position, [red, green, blue], finite)) in points.iter().enumerate() {
                let start = data.len();
                fields.clear();
                for (&slot, &gap) in order.iter().zip(&gaps) {
                    let value = position.get(slot).map(|&value| if finite { f64::from(value) } else { f64::NAN });
                    let (datatype, mut bytes) = match value {
                        Some(value) if doubles => (PointField::FLOAT64, value.to_le_bytes().to_vec()),
                        Some(value) => (PointField::FLOAT32, (value as f32).to_le_bytes().to_vec()),
                        None if float_colour => (PointField::FLOAT32, vec![blue, green, red, 255]),
                        None => (PointField::UINT32, vec![blue, green, red, 255]),
                    };
                    if big_endian {
                        bytes.reverse();
                    }
                    let (name, offset) = (["x", "y", "z", "rgb"][slot].into(), (data.len() - start) as u32);
                    fields.push(PointField { name, offset, datatype, count: 1 });
                    data.extend(bytes.into_iter().chain(vec![255; gap]));
                }
                point_step = (data.len() - start) as u32;
                if (index as u32 + 1).is_multiple_of(12 / height) {
                    data.extend(vec![255; row_padding]);
                }
            }
            let (width, row_step) = (12 / height, data.len() as u32 / height);
            let is_bigendian = big_endian;
            let cloud = PointCloud2 { height, width, fields, is_bigendian, point_step, row_step, data, ..Default::default() };

            let kept = points.iter().filter(|point| point.2).map(|point| (point.0.map(f32::from), point.1));
            let (positions, colours) = kept.unzip();
            let expected = Scan { stored_points: 12, ..Cloud { positions, colours: Some(colours) }.into() };
            prop_assert_eq!(cloud.to_scan(), Ok(expected));
        }

        #[test]
        fn invalid_layout_never_panics(
            sizes in prop::array::uniform4(prop_oneof![0..5_u32, 0..20_u32, Just(u32::MAX)]),
            fields in vec((prop_oneof![4 => 0..8_u32, 1 => Just(u32::MAX)], 0..10_u8), 4),
            fill in any::<u8>(),
        ) {
            let [width, height, point_step, row_step] = sizes;
            let field = |(name, (offset, datatype)): (&str, _)| PointField { name: name.into(), offset, datatype, count: 1 };
            let fields = ["x", "y", "z", "rgb"].into_iter().zip(fields).map(field).collect();
            let data = vec![fill; width.wrapping_mul(height).wrapping_mul(point_step) as usize % 8192];
            let cloud = PointCloud2 { width, height, point_step, row_step, fields, data, ..Default::default() };
            if let Ok(scan) = cloud.to_scan() {
                prop_assert_eq!(scan.stored_points as u64, u64::from(width) * u64::from(height));
            }
        }
    }
}
