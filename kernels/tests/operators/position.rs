use candle_core::{DType, Device, Result, Tensor};
use groundcap_kernels::testing::{get_fastest_backend, list_test_backends};
use groundcap_kernels::{Backend, Moments, Neighbours, PositionalEncoding};

use crate::check::{
    Random, assert_close, assert_error_contains, assert_matches_reference, compute_neighbour_max, gather_rows,
    get_tolerance, relu, run_forward_and_backward, run_on_device, softmax, to_flat_vec,
};

/// Test cases, as `[rows, centres, k, hidden units, outputs, groups]`.
const SIZES: [[usize; 6]; 4] =
    [[4, 3, 2, 5, 6, 2], [700, 601, 8, 48, 48, 6], [90, 75, 16, 100, 36, 18], [60, 60, 5, 48, 6, 1]];

struct Case {
    index: Vec<u32>,
    k: usize,
    /// `[centres * k, 3]`.
    offsets: Tensor,
    /// Mask of the valid neighbours, `[centres, k, 1]`.
    present: Tensor,
    neighbours: Neighbours,
    /// The encoding's three parameters, followed by the values.
    inputs: Vec<Tensor>,
}

impl Case {
    /// Quantised inputs keep the encoding exact in bf16, so that every backend selects the same neighbours.
    fn new(rng: &mut Random, [rows, centres, k, hidden, outputs, _]: [usize; 6]) -> Result<Self> {
        let (index, offsets) = (rng.sample_indices(centres * k, rows), rng.sample_quantised_tensor((centres * k, 3))?);
        let neighbours = Neighbours::new(index.clone(), k, offsets.flatten_all()?.to_vec1()?.as_chunks().0.to_vec());
        let present = gather_rows(&Tensor::ones((rows, 1), DType::F32, &Device::Cpu)?, &index, k)?;
        let offsets = offsets.broadcast_mul(&present.flatten_to(1)?)?;
        let shapes = [vec![hidden, 4], vec![outputs, hidden], vec![outputs], vec![rows, outputs]];
        let inputs = shapes.into_iter().map(|shape| rng.sample_quantised_tensor(shape)).collect::<Result<_>>()?;
        Ok(Self { index, k, offsets, present, neighbours, inputs })
    }

    /// Returns the gathered values plus their positional encodings.
    fn add_encodings(&self, t: &[Tensor]) -> Result<Tensor> {
        let homogeneous = Tensor::cat(&[&self.offsets, &self.offsets.narrow(1, 0, 1)?.ones_like()?], 1)?;
        let encodings = relu(&homogeneous.matmul(&t[0].t()?)?)?.matmul(&t[1].t()?)?.broadcast_add(&t[2])?;
        let values = gather_rows(&t[3], &self.index, self.k)?;
        encodings.reshape(values.shape())? + values
    }
}

fn create_encoding(backend: Backend, t: &[Tensor]) -> Result<PositionalEncoding> {
    backend.create_positional_encoding(&t[0], &t[1], &t[2])
}

#[test]
fn neighbour_max_matches_reference() -> Result<()> {
    let mut rng = Random::new(1);
    for sizes in SIZES {
        let case = Case::new(&mut rng, sizes)?;
        let operator = |backend, t: &[Tensor]| create_encoding(backend, t)?.neighbour_max(&t[3], &case.neighbours);
        assert_matches_reference(&format!("max {sizes:?}"), &case.inputs, operator, |t| {
            compute_neighbour_max(&case.add_encodings(t)?)
        })?;
    }
    Ok(())
}

#[test]
fn neighbour_max_is_exact_for_any_width_and_offset_scale() -> Result<()> {
    let mut rng = Random::new(6);
    for (outputs, offset_scale) in [(100, 0.0), (200, 1e-3), (340, 1.0), (96, 50.0)] {
        let mut case = Case::new(&mut rng, [300, 300, 16, 150, outputs, 1])?;
        // Cubing concentrates the offsets near 0, with a few outliers far outside the grid.
        let offsets = (rng.sample_tensor((300 * 16, 3))?.powf(3.0)? * offset_scale)?;
        case.offsets = offsets.broadcast_mul(&case.present.flatten_to(1)?)?;
        let neighbours = Neighbours::new(case.index.clone(), 16, to_flat_vec(&offsets)?.as_chunks().0.to_vec());
        let expected = case.add_encodings(&case.inputs)?.max(1)?;
        for backend in list_test_backends()? {
            let actual = run_on_device(backend, &case.inputs, |t| {
                create_encoding(backend, t)?.neighbour_max(&t[3], &neighbours)
            })?;
            // Only the GPU computes the encodings by a matmul, which may round its operands.
            let tolerance = if backend.device().is_cpu() { 1e-6 } else { get_tolerance(backend) };
            assert_close(&format!("{outputs} wide on {backend}"), &actual, &expected, tolerance)?;
        }
    }
    Ok(())
}

#[test]
fn relations_match_reference() -> Result<()> {
    let mut rng = Random::new(2);
    for sizes @ [rows, centres, _, _, outputs, _] in SIZES {
        let case = Case::new(&mut rng, sizes)?;
        assert_matches_reference(
            &format!("relations {sizes:?}"),
            &[&case.inputs[..], &[rng.sample_tensor((rows, outputs))?]].concat(),
            |backend, t| create_encoding(backend, t)?.compute_relations(&t[3], &t[4], &case.neighbours),
            |t| case.add_encodings(t)?.broadcast_sub(&t[4].narrow(0, 0, centres)?.unsqueeze(1)?),
        )?;
    }
    Ok(())
}

#[test]
fn neighbour_attention_matches_reference() -> Result<()> {
    let mut rng = Random::new(3);
    for sizes @ [_, centres, k, _, outputs, groups] in SIZES {
        let case = Case::new(&mut rng, sizes)?;
        assert_matches_reference(
            &format!("mix {sizes:?}"),
            &[&case.inputs[..], &[rng.sample_tensor((centres, k, groups))?]].concat(),
            |backend, t| create_encoding(backend, t)?.neighbour_attention(&t[3], &t[4], &case.neighbours),
            |t| {
                let weights = softmax(&t[4], 1)?.broadcast_mul(&case.present)?.unsqueeze(3)?;
                let values = case.add_encodings(t)?.reshape((centres, k, groups, outputs / groups))?;
                values.broadcast_mul(&weights)?.sum(1)?.flatten_from(1)
            },
        )?;
    }
    Ok(())
}

/// The GPU materialises the encodings for a limited number of centres at a time.
#[test]
fn chunked_centres_match_reference() -> Result<()> {
    let (mut rng, backend) = (Random::new(7), get_fastest_backend()?.with_f32());
    let case = Case::new(&mut rng, [50, 150, 16, 4096, 4, 2])?;
    let chain = |backend, t: &[Tensor]| {
        let (encoding, neighbours) = (create_encoding(backend, t)?, &case.neighbours);
        let logits = (encoding
            .compute_relations(&t[3], &encoding.neighbour_max(&t[3], neighbours)?, neighbours)?
            .narrow(2, 1, 2)?
            * 0.01)?;
        encoding.neighbour_attention(&t[3], &logits, neighbours)
    };
    let actual = run_forward_and_backward(&case.inputs, |t| run_on_device(backend, t, |t| chain(backend, t)))?;
    let expected = run_forward_and_backward(&case.inputs, |t| {
        let encoded = case.add_encodings(t)?;
        let logits = (encoded.broadcast_sub(&compute_neighbour_max(&encoded)?.unsqueeze(1)?)?.narrow(2, 1, 2)? * 0.01)?;
        let weights = softmax(&logits, 1)?.broadcast_mul(&case.present)?.unsqueeze(3)?;
        encoded.reshape((150, 16, 2, 2))?.broadcast_mul(&weights)?.sum(1)?.flatten_from(1)
    })?;
    actual.iter().zip(&expected).try_for_each(|(actual, expected)| assert_close("a chain", actual, expected, 1e-4))
}

#[test]
fn offset_moments_count_missing_neighbours_as_zero() -> Result<()> {
    let case = Case::new(&mut Random::new(4), SIZES[2])?;
    let Moments { mean, variance, count } = get_fastest_backend()?.compute_offset_moments(&case.neighbours)?;
    assert_eq!(count, case.index.len());
    let centred = case.offsets.broadcast_sub(&case.offsets.mean(0)?)?;
    let expected = (centred.t()?.matmul(&centred)? / count as f64)?;
    assert_close("mean", &mean, &case.offsets.mean(0)?, 1e-6)?;
    assert_close("covariance", &variance, &expected, 1e-5)
}

#[test]
fn invalid_operands_return_errors() -> Result<()> {
    let (backend, mut rng) = (get_fastest_backend()?, Random::new(5));
    let Case { inputs: t, neighbours, .. } = Case::new(&mut rng, SIZES[0])?;
    assert_error_contains(
        backend.create_positional_encoding(&t[1], &t[1], &t[2]),
        "first layer must have shape [5, 4]",
    );
    let encoding = create_encoding(backend, &t)?;
    assert_error_contains(encoding.neighbour_max(&t[3], &Neighbours::new(vec![0], 1, vec![])), "offsets, got 0");
    assert_error_contains(encoding.neighbour_max(&t[3], &Neighbours::new(vec![4], 1, vec![[0.0; 3]])), "out of range");
    assert_error_contains(
        encoding.compute_relations(&t[3], &t[3].narrow(0, 0, 2)?, &neighbours),
        "at least 3 queries, got 2",
    );
    assert_error_contains(
        encoding.neighbour_attention(&t[3], &rng.sample_tensor((3, 2, 4))?, &neighbours),
        "divisible by groups (4)",
    );
    Ok(())
}
