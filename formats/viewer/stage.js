// The 3D view: the cloud, the camera, and labelled outlines.
"use strict";

// The initial clipping height in metres above the floor. It is at least CEILING_DEPTH below the ceiling.
const CUT_HEIGHT = 2.1;
const CEILING_DEPTH = 0.25;
// The frame time budget. While the camera moves, a slower frame reduces the number of points drawn.
const FRAME_MILLISECONDS = 40;
const MIN_POINTS = 20000;
const IDLE_MILLISECONDS = 250;

function decodeBase64(id) {
  const text = atob(document.getElementById(id).textContent);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  return bytes;
}

// Returns the range of each axis without outliers. The first points are a uniform sample of the cloud.
function computeRanges(positions) {
  return [0, 1, 2].map((axis) => {
    const sample = positions.subarray(0, 3 * MIN_POINTS).filter((_, index) => index % 3 === axis).sort();
    const outlierCount = Math.floor(sample.length / 200);
    return { low: sample[outlierCount], high: sample[sample.length - 1 - outlierCount] };
  });
}

// Returns height-mapped colours for an uncoloured cloud, from blue at `floor` to yellow at CUT_HEIGHT above it.
function computeHeightColours(positions, floor) {
  const colours = new Uint8Array(positions.length);
  for (let index = 0; index < positions.length; index += 3) {
    const fraction = Math.min(Math.max((positions[index + 2] - floor) / CUT_HEIGHT, 0), 1);
    colours.set([50 + 200 * fraction, 90 + 140 * Math.sqrt(fraction), 170 - 70 * fraction], index);
  }
  return colours;
}

class Stage {
  // Throws if the browser has no WebGL.
  constructor(element, labels, origin) {
    THREE.ColorManagement.enabled = false;
    this.renderer = new THREE.WebGLRenderer();
    Object.assign(this.renderer, { outputColorSpace: THREE.LinearSRGBColorSpace, localClippingEnabled: true });
    this.renderer.setClearColor(0x14171c);
    this.renderer.setPixelRatio(Math.min(devicePixelRatio, 2));
    element.prepend(this.renderer.domElement);
    this.labelRenderer = new THREE.CSS2DRenderer({ element: labels });
    this.origin = new THREE.Vector3(...origin);
    this.marks = new THREE.Group();
    this.scene = new THREE.Scene().add(this.marks);
    this.addCloud();
    this.addCamera(element.clientWidth / element.clientHeight);
    this.resize(element);
    new ResizeObserver(() => this.resize(element)).observe(element);
  }

  addCloud() {
    const positions = new Float32Array(decodeBase64("positions").buffer);
    const [x, y, z] = (this.ranges = computeRanges(positions));
    const stored = decodeBase64("colours");
    const hasColour = stored.some((channel, index) => channel !== stored[index % 3]);
    const colours = hasColour ? stored : computeHeightColours(positions, z.low);
    const geometry = new THREE.BufferGeometry()
      .setAttribute("position", new THREE.BufferAttribute(positions, 3))
      .setAttribute("color", new THREE.BufferAttribute(colours, 3, true));
    const isRoomHigh = z.high - z.low > CUT_HEIGHT;
    const cut = isRoomHigh ? Math.min(z.low + CUT_HEIGHT, z.high - CEILING_DEPTH) : z.high + CEILING_DEPTH;
    this.cut = new THREE.Plane(new THREE.Vector3(0, 0, -1), cut);
    const material = new THREE.PointsMaterial({ vertexColors: true, clippingPlanes: [this.cut] });
    this.cloud = new THREE.Points(geometry, material);
    this.cloud.frustumCulled = false;
    this.scene.add(this.cloud);
    this.count = this.movingCount = positions.length / 3;
    // Estimate the room's total surface area as three times its floor area.
    this.area = 3 * (x.high - x.low) * (y.high - y.low);
    this.pointScale = 1;
  }

  addCamera(aspect) {
    const [x, y, z] = this.ranges;
    const width = Math.max(Math.hypot(x.high - x.low, y.high - y.low), 1);
    const middle = new THREE.Vector3((x.low + x.high) / 2, (y.low + y.high) / 2, z.low + 0.5);
    this.camera = new THREE.PerspectiveCamera(40, aspect, 0.1, 50 * width);
    this.camera.up.set(0, 0, 1);
    this.camera.position.set(0.2, -0.6, 1.15).multiplyScalar(width / Math.min(aspect || 1, 1)).add(middle);
    this.controls = new THREE.OrbitControls(this.camera, this.renderer.domElement);
    Object.assign(this.controls, { target: middle, zoomToCursor: true, maxDistance: 10 * width });
    this.controls.update();
    this.controls.addEventListener("change", () => this.drawMoving());
  }

  resize({ clientWidth: width, clientHeight: height }) {
    this.camera.aspect = width / height;
    this.camera.updateProjectionMatrix();
    this.renderer.setSize(width, height);
    this.labelRenderer.setSize(width, height);
    this.draw(this.count);
  }

  draw(count) {
    this.cloud.geometry.setDrawRange(0, count);
    this.cloud.material.size = 4 * this.pointScale * Math.sqrt(this.area / count);
    this.renderer.render(this.scene, this.camera);
    this.labelRenderer.render(this.scene, this.camera);
  }

  // Draws as many points as the frame time allows, and all of them once the camera is idle.
  drawMoving() {
    clearTimeout(this.idleTimer);
    this.frame ??= requestAnimationFrame((start) => {
      this.frame = null;
      this.draw(this.movingCount);
      requestAnimationFrame((end) => {
        const fraction = Math.min(FRAME_MILLISECONDS / (end - start), 1.05);
        this.movingCount = Math.min(Math.max(Math.round(this.movingCount * fraction), MIN_POINTS), this.count);
        // A slow frame also delays the next input event, so its duration extends the idle timeout.
        if (!this.frame) this.idleTimer = setTimeout(() => this.draw(this.count), IDLE_MILLISECONDS + end - start);
      });
    });
  }

  // Replaces the marks. Each has a position, a yaw, line endpoints relative to the position, and a label.
  show(marks) {
    for (const lines of this.marks.children) {
      lines.geometry.dispose();
      lines.material.dispose();
      lines.clear();
    }
    this.marks.clear();
    for (const { position, yaw, ends, colour, isChosen, label, labelHeight } of marks) {
      const material = new THREE.LineMaterial({ color: colour, linewidth: isChosen ? 4 : 1.5, depthTest: !isChosen });
      const lines = new THREE.LineSegments2(new THREE.LineSegmentsGeometry().setPositions(ends.flat()), material);
      lines.position.set(...position).sub(this.origin);
      lines.rotation.z = yaw;
      lines.renderOrder = isChosen ? 1 : 0;
      const tag = new THREE.CSS2DObject(label);
      tag.position.z = labelHeight;
      tag.center.set(0.5, labelHeight > 0 ? 1.3 : -0.8);
      tag.renderOrder = lines.renderOrder;
      this.marks.add(lines.add(tag));
    }
    this.drawMoving();
  }
}
