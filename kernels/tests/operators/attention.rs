use candle_core::{DType, Device, Result, Tensor};
use groundcap_kernels::testing::{get_fastest_backend, list_test_backends};
use groundcap_kernels::{Attention, Backend, Dropout};

use crate::check::{
    Random, assert_close, assert_error_contains, assert_matches_reference, get_tolerance, run_on_device, softmax,
    to_device, to_flat_vec,
};

/// Reference attention. `dropout_mask` multiplies the attention weights.
pub fn compute_reference_attention(
    q: &Tensor,
    k: &Tensor,
    v: &Tensor,
    options: &Attention,
    dropout_mask: Option<&Tensor>,
) -> Result<Tensor> {
    let ((batch, queries, width), keys, heads) = (q.dims3()?, k.dim(1)?, options.heads);
    let split = |x: &Tensor| x.reshape((batch, (), heads, width / heads))?.transpose(1, 2)?.contiguous();
    let mut scores = (split(q)?.matmul(&split(k)?.t()?)? / ((width / heads) as f64).sqrt())?;
    if let Some(bias) = options.bias {
        let group = batch / bias.dim(0)?;
        scores = (scores
            + bias.index_select(&Tensor::from_iter((0..batch).map(|b| (b / group) as u32), q.device())?, 0)?)?;
    }
    let mask = (0..batch * queries * keys).map(|index| {
        let (item, query, key) = (index / keys / queries, index / keys % queries, index % keys);
        let is_padding = options.key_lengths.is_some_and(|lengths| key >= lengths[item]);
        if is_padding || (options.causal && key + queries > query + keys) { -1e9f32 } else { 0.0 }
    });
    let mask = Tensor::from_iter(mask, q.device())?.reshape((batch, 1, queries, keys))?;
    let weights = softmax(&scores.broadcast_add(&mask)?, 3)?;
    let weights = dropout_mask.map_or(Ok(weights.clone()), |dropout_mask| &weights * dropout_mask)?;
    weights.matmul(&split(v)?)?.transpose(1, 2)?.reshape(q.shape())
}

#[test]
fn attention_matches_reference() -> Result<()> {
    let mut rng = Random::new(1);
    for (heads, head_size, queries, keys) in
        [(2, 16, 64, 15), (3, 36, 101, 211), (2, 64, 5, 128), (1, 32, 33, 33), (2, 3, 1, 2)]
    {
        let lengths = vec![keys, 1, keys / 2, keys - 1].into();
        for (key_lengths, causal, groups) in [(None, false, 0), (Some(&lengths), false, 2), (None, keys >= queries, 4)]
        {
            let mut inputs = Vec::new();
            for length in [queries, keys, keys] {
                inputs.push((rng.sample_tensor((4, length, heads * head_size))? * 2.0)?);
            }
            inputs.extend((groups > 0).then(|| rng.sample_tensor((groups, heads, queries, keys))).transpose()?);
            let options = Attention { heads, key_lengths, causal, ..Attention::default() };
            assert_matches_reference(
                &format!("{queries} x {keys} x {head_size}, {options:?}"),
                &inputs,
                |backend, t| backend.attention(&t[0], &t[1], &t[2], &Attention { bias: t.get(3), ..options }),
                |t| compute_reference_attention(&t[0], &t[1], &t[2], &Attention { bias: t.get(3), ..options }, None),
            )?;
        }
    }
    Ok(())
}

#[test]
fn inference_with_many_queries_and_keys_matches() -> Result<()> {
    let (mut rng, options) = (Random::new(7), Attention { heads: 60, ..Attention::default() });
    let inputs =
        [rng.sample_tensor((1, 130, 240))?, rng.sample_tensor((1, 290, 240))?, rng.sample_tensor((1, 290, 240))?];
    let expected = compute_reference_attention(&inputs[0], &inputs[1], &inputs[2], &options, None)?;
    for backend in list_test_backends()? {
        let actual = run_on_device(backend, &inputs, |t| backend.attention(&t[0], &t[1], &t[2], &options))?;
        assert_close("attention", &actual, &expected, get_tolerance(backend))?;
    }
    Ok(())
}

#[test]
fn attention_reads_strided_qkv_views() -> Result<()> {
    let options = Attention { heads: 2, causal: true, ..Attention::default() };
    let slice_third = |packed: &Tensor, index: usize| packed.narrow(2, 72 * index, 72);
    assert_matches_reference(
        "packed",
        &[Random::new(2).sample_tensor((2, 70, 216))?],
        |backend, t| {
            backend.attention(&slice_third(&t[0], 0)?, &slice_third(&t[0], 1)?, &slice_third(&t[0], 2)?, &options)
        },
        |t| {
            compute_reference_attention(
                &slice_third(&t[0], 0)?,
                &slice_third(&t[0], 1)?,
                &slice_third(&t[0], 2)?,
                &options,
                None,
            )
        },
    )
}

#[test]
fn dropout_mask_is_equal_in_forward_and_backward() -> Result<()> {
    let (batch, heads, queries, keys) = (2, 2, 71, 200);
    let options = Attention { heads, dropout: Some(Dropout { rate: 0.25, seed: 7 }), ..Attention::default() };
    // With equal scores and one-hot values the output equals the mask, which is identical on every device.
    let zeros = |length| Tensor::zeros((batch, length, heads * keys), DType::F32, &Device::Cpu);
    let one_hot = Tensor::eye(keys, DType::F32, &Device::Cpu)?.repeat((batch, 1, heads))?;
    let weights =
        Backend::list_cpu_backends()[0].with_f32().attention(&zeros(queries)?, &zeros(keys)?, &one_hot, &options)?;
    let dropout_mask = (weights.reshape((batch, queries, heads, keys))?.transpose(1, 2)? * keys as f64)?;
    let dropped = to_flat_vec(&dropout_mask)?.iter().filter(|&&factor| factor == 0.0).count() as f32
        / dropout_mask.elem_count() as f32;
    assert!((dropped - 0.25).abs() < 0.01, "{dropped}");
    let mut rng = Random::new(3);
    assert_matches_reference(
        "dropout",
        &[
            rng.sample_tensor((batch, queries, 32))?,
            rng.sample_tensor((batch, keys, 32))?,
            rng.sample_tensor((batch, keys, 32))?,
        ],
        |backend, t| backend.attention(&t[0], &t[1], &t[2], &options),
        |t| compute_reference_attention(&t[0], &t[1], &t[2], &options, Some(&dropout_mask)),
    )
}

#[test]
fn packed_key_values_match_attention() -> Result<()> {
    let mut rng = Random::new(6);
    let (q, k, v) =
        (rng.sample_tensor((3, 5, 72))?, rng.sample_tensor((3, 130, 72))?, rng.sample_tensor((3, 130, 72))?);
    let lengths = vec![130, 0, 7].into();
    let options = Attention { heads: 2, key_lengths: Some(&lengths), ..Attention::default() };
    for backend in list_test_backends()? {
        let (q, k, v) = (to_device(backend, &q)?, to_device(backend, &k)?, to_device(backend, &v)?);
        let keys = backend.pack_key_values(&k, &v, 2, options.key_lengths)?;
        let expected = backend.with_f32().attention(&q, &k, &v, &options)?;
        assert_close("packed keys and values", &keys.attend(&q)?, &expected, get_tolerance(backend))?;
        assert_error_contains(keys.attend(&q.narrow(0, 0, 2)?), "q must have shape [3, 5, 72]");
    }
    Ok(())
}

#[test]
fn fully_masked_query_returns_zeros() -> Result<()> {
    let lengths = vec![0].into();
    let options = Attention { heads: 2, key_lengths: Some(&lengths), ..Attention::default() };
    let x = [Random::new(4).sample_tensor((1, 3, 32))?];
    assert_matches_reference(
        "no keys",
        &x,
        |backend, t| backend.attention(&t[0], &t[0], &t[0], &options),
        |t| &t[0] - &t[0],
    )
}

#[test]
fn invalid_operands_return_errors() -> Result<()> {
    let (backend, mut rng) = (get_fastest_backend()?, Random::new(5));
    let (x, bias) = (rng.sample_tensor((3, 4, 32))?, rng.sample_tensor((2, 2, 4, 4))?);
    let too_long = vec![4, 5, 4].into();
    let two_heads = Attention { heads: 2, ..Attention::default() };
    let attend = |options| backend.attention(&x, &x, &x, &options);
    assert_error_contains(attend(Attention::default()), "divisible by heads (0)");
    assert_error_contains(attend(Attention { key_lengths: Some(&too_long), ..two_heads }), "key_lengths");
    assert_error_contains(
        attend(Attention { bias: Some(&bias), ..two_heads }),
        "batch size (3) must be divisible by the bias count (2)",
    );
    assert_error_contains(
        attend(Attention { dropout: Some(Dropout { rate: 1.0, seed: 0 }), ..two_heads }),
        "dropout rate",
    );
    assert_error_contains(backend.attention(&x, &x, &x.narrow(1, 0, 3)?, &two_heads), "v must have shape");
    Ok(())
}
