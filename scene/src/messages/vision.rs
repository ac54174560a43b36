//! `vision_msgs`.

use super::{Header, Object, ObjectArray, Pose, PoseWithCovariance, Vector3};

messages! {
    ObjectHypothesis {
        class_id: String,
        score: f64,
    }

    ObjectHypothesisWithPose {
        hypothesis: ObjectHypothesis,
        pose: PoseWithCovariance,
    }

    BoundingBox3D {
        center: Pose,
        size: Vector3,
    }

    Detection3D {
        header: Header,
        results: Vec<ObjectHypothesisWithPose>,
        bbox: BoundingBox3D,
        id: String,
    }

    Detection3DArray = "vision_msgs/msg/Detection3DArray" {
        header: Header,
        detections: Vec<Detection3D>,
    }
}

impl From<&ObjectArray> for Detection3DArray {
    fn from(objects: &ObjectArray) -> Self {
        let detection = |object: &Object| {
            let pose = Pose::from_position_and_yaw(object.center, object.yaw);
            let hypothesis = ObjectHypothesis { class_id: object.label.clone(), score: object.score.into() };
            Detection3D {
                header: objects.header.clone(),
                results: vec![ObjectHypothesisWithPose {
                    hypothesis,
                    pose: PoseWithCovariance { pose, ..Default::default() },
                }],
                bbox: BoundingBox3D { center: pose, size: object.size.into() },
                id: object.id.to_string(),
            }
        };
        Self { header: objects.header.clone(), detections: objects.objects.iter().map(detection).collect() }
    }
}
