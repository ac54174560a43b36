//! Parity of the sparse convolutions, the detector and its loss.

use anyhow::Result;
use candle_core::{Tensor, Var};
use groundcap_kernels::{SparseCoordinates, VoxelCoordinate};
use groundcap_model::Mode;
use groundcap_model::d3net::{Detector, DetectorOutput, Scan, Voxels};
use groundcap_train::tasks::d3net::{DetectionLoss, GroundTruth};

use crate::golden::{Golden, assert_close, assert_gradient_close, gather_rows, to_flat_vec};
use crate::{TRAINING, get_f32_backend};

const SHIFT: [f32; 3] = [0.25, 0.5, 0.75];

pub fn check_convolutions(golden: Golden) -> Result<()> {
    let backend = get_f32_backend();
    let sites = |name: &str, size: u32| {
        SparseCoordinates::from_coordinates(
            golden
                .get_ids(name)
                .chunks(4)
                .map(|row| VoxelCoordinate { batch_index: row[0], cell: [1, 2, 3].map(|axis| row[axis] / size) }),
        )
    };
    let ((fine, fine_rows), (expected, coarse_rows)) = (sites("conv.coords", 1)?, sites("conv.coarse_coords", 2)?);
    let (coarse, down) = fine.downsample()?;
    assert!(coarse.iter().eq(expected.iter()));
    let layer = |name: &str, x: &Tensor, map, rows: &[u32]| -> Result<Tensor> {
        let kernel = golden.get(&format!("conv.{name}.kernel")).to_device(backend.device())?;
        let y = backend.create_sparse_convolution(&kernel.flatten_to(1)?, kernel.dim(1)?)?.forward(x, &map)?;
        golden.check_tensor(&format!("conv.{name}.out"), &backend.index_select(&y, &rows.to_vec().into())?);
        Ok(y)
    };
    let input = golden.get("conv.in").to_device(backend.device())?;
    golden.check_tensor(
        "conv.k1.out",
        &backend.matmul_transposed(&input, &golden.get("conv.k1.kernel").to_device(input.device())?.t()?)?,
    );
    let x = backend.pool_sum(&input, &fine_rows.clone().into(), fine_rows.len())?;
    layer("k3", &x, fine.build_submanifold_map(), &fine_rows)?;
    let x = layer(
        "k3_coarse",
        &layer("down", &x, down.clone(), &coarse_rows)?,
        coarse.build_submanifold_map(),
        &coarse_rows,
    )?;
    layer("up", &x, down.transpose(), &fine_rows).map(drop)
}

fn build_voxels(golden: &Golden) -> Result<Voxels> {
    let (config, positions, extra) =
        (golden.build_config(), golden.get_points("det.xyz"), golden.get_floats("det.extra_features"));
    let scenes: Vec<u32> = golden.get_ids("det.point_voxel").into_iter().step_by(4).collect();
    let scan = |scene: u32| {
        let points = || (0..scenes.len()).filter(|&point| scenes[point] == scene);
        Scan {
            positions: points().map(|point| positions[point]).collect(),
            grid_coordinates: points()
                .map(|point| positions[point].map(|coordinate| coordinate * config.detector.cells_per_metre))
                .collect(),
            colours: Vec::new(),
            features: points().flat_map(|point| [&extra[6 * point..][..6], &positions[point]].concat()).collect(),
        }
    };
    Ok(Voxels::new(&(0..=scenes[scenes.len() - 1]).map(scan).collect::<Vec<_>>(), &config, get_f32_backend())?)
}

/// Checks the outputs under `prefix` that both modes share. Random heads form no clusters, so the clustering inputs
/// come from the golden file.
fn check_detection(
    golden: &Golden,
    prefix: &str,
    detector: &Detector,
    voxels: &Voxels,
) -> Result<(DetectorOutput, Tensor)> {
    let clusters = detector.cluster_points(
        voxels,
        &golden.get_ids("det.given_semantic"),
        &golden.get_points("det.given_offsets"),
    )?;
    let detected = detector.select_proposals(voxels, detector.forward_heads(voxels)?, clusters, SHIFT, false)?;
    golden.check_tensor(&format!("{prefix}.point_features"), &detected.backbone_output.features);
    golden.check_tensor(&format!("{prefix}.score_logits"), &detected.score_logits);
    let owners = golden.get_ids("det.instance");
    let members = |object: u32| {
        (0..).zip(&owners).filter_map(|(point, &owner)| (owner == object).then_some(point)).collect::<Vec<u32>>()
    };
    let objects = (0..).map(members).take_while(|points| !points.is_empty()).collect();
    let truth = GroundTruth { labels: golden.get_ids("det.semantic_label"), objects };
    let DetectionLoss { total, terms } = DetectionLoss::new(get_f32_backend(), voxels, &detected, &truth, 0.0)?;
    assert_close(
        "the losses",
        &[&terms[..], &to_flat_vec(&total)].concat(),
        &golden.get_floats(&format!("{prefix}.losses")),
    );
    Ok((detected, total))
}

pub fn check_detector(golden: Golden) -> Result<()> {
    let backend = get_f32_backend();
    let (voxels, network) =
        (build_voxels(&golden)?, golden.generate_parameters().build_d3net(backend, Mode::Inference)?);
    let sites: Vec<VoxelCoordinate> = voxels.levels.sites().iter().collect();
    let point_coordinates = voxels.voxel_of_point.to_host()?.iter().map(|&row| sites[row as usize]);
    assert!(
        point_coordinates
            .flat_map(|coordinate| [coordinate.batch_index].into_iter().chain(coordinate.cell))
            .eq(golden.get_ids("det.point_voxel"))
    );
    let (DetectorOutput { backbone_output, clusters, proposals, .. }, _) =
        check_detection(&golden, "det", &network.detector, &voxels)?;
    golden.check_tensor(
        "det.semantic_logits",
        &backend.index_select(&backbone_output.semantic_logits, &voxels.voxel_of_point)?,
    );
    golden.check_tensor("det.offsets", &backbone_output.offsets);
    let (members, ends) = (golden.get_ids("det.cluster_points"), golden.get_indices("det.cluster_offsets"));
    let sorted = |points: &[u32]| std::collections::BTreeSet::from_iter(points.iter().copied());
    assert!(
        clusters
            .iter()
            .map(|cluster| sorted(&cluster.points))
            .eq(ends.windows(2).map(|range| sorted(&members[range[0]..range[1]])))
    );
    let (scenes, labels, kept) =
        (golden.get_indices("det.kept_scene"), golden.get_indices("det.kept_semantic"), golden.get_ids("det.keep"));
    let kept: Vec<usize> = (0..kept.len()).filter(|&cluster| kept[cluster] == 1).collect();
    let mut order = Vec::from_iter(0..scenes.len());
    order.sort_by_key(|&row| scenes[row]);
    let features = gather_rows(golden.get("det.kept_features"), 1, order.iter().copied());
    assert_close("the proposals' features", &to_flat_vec(&proposals.features), &features);
    for (proposal, row) in proposals.objects.iter().zip(order) {
        let expected = ["det.cluster_centers", "det.cluster_sizes"].map(|name| golden.get_points(name)[kept[row]]);
        let actual = [proposal.bounds.center, proposal.bounds.size].map(|vector| vector.map(|value| value as f32));
        assert_close("a box", actual.as_flattened(), expected.as_flattened());
        assert_eq!(proposal.class, labels[row].checked_sub(2).unwrap_or(17));
    }
    Ok(())
}

pub fn check_detector_gradients(golden: Golden) -> Result<()> {
    let backend = get_f32_backend();
    let (mut voxels, parameters) = (build_voxels(&golden)?, golden.generate_parameters());
    voxels.features = Var::from_tensor(&voxels.features)?.into_inner();
    let gradients =
        check_detection(&golden, "det_train", &parameters.build_d3net(backend, TRAINING)?.detector, &voxels)?
            .1
            .backward()?;
    golden.check_norms("det_train.grad_norm.", &parameters, &gradients);
    let (grad_voxels, rows) =
        (gradients.get(&voxels.features).unwrap().to_vec2::<f32>()?, voxels.voxel_of_point.to_host()?);
    let grad_points = rows.iter().flat_map(|row| {
        let members = rows.iter().filter(|&other| other == row).count() as f32;
        grad_voxels[*row as usize][..6].iter().map(move |grad| grad / members)
    });
    assert_gradient_close(
        "the inputs' gradient",
        &grad_points.collect::<Vec<_>>(),
        &golden.get_floats("det_train.grad_extra_features"),
    );
    Ok(())
}
