// The network's rows to a short list of boxes, as nms.select does it. MAX_CANDIDATES is defined by the loader.
// Every launch has a fixed shape, so that all three fit in a CUDA graph. blockIdx.y is the image.

struct Object {
    float x1, y1, x2, y2, score, class_id, runner_up;
};

struct Tally {
    int candidates, not_finite, kept;
};

struct Settings {
    float conf, iou, runner_up_iou;
};

enum State : unsigned char { KEPT, RUNNER_UP, BEATEN };

__device__ int best_class(const float* scores, int classes) {
    int best = 0;
    for (int i = 1; i < classes; i++)
        if (scores[i] > scores[best]) best = i;
    return best;
}

// A key sorts by score, and then by row, so that the order in which threads arrive does not matter.
extern "C" __global__ void threshold(const float* boxes, const float* scores, int rows, int classes,
                                     const Settings* settings, unsigned long long* keys, Tally* tallies) {
    int row = blockIdx.x * blockDim.x + threadIdx.x, image = blockIdx.y;
    if (row >= rows) return;
    long long at = (long long)image * rows + row;
    const float* own = scores + at * classes;
    float sum = 0;
    for (int i = 0; i < 4; i++) sum += boxes[4 * at + i];
    for (int i = 0; i < classes; i++) sum += own[i];
    if (!isfinite(sum)) tallies[image].not_finite = 1;
    int best = best_class(own, classes);
    if (own[best] > settings[image].conf)
        keys[(long long)image * rows + atomicAdd(&tallies[image].candidates, 1)] =
            (unsigned long long)__float_as_uint(own[best]) << 32 | ~(unsigned)row;
}

// Each candidate counts those that beat it. Quadratic, but there are few, and every thread reads the same key.
extern "C" __global__ void rank(const float* boxes, const float* scores, int rows, int classes,
                                const unsigned long long* keys, const Tally* tallies, Object* ranked) {
    int index = blockIdx.x * blockDim.x + threadIdx.x, image = blockIdx.y, count = tallies[image].candidates;
    if (index >= count) return;
    keys += (long long)image * rows;
    unsigned long long key = keys[index];
    int place = 0;
    for (int i = 0; i < count; i++) place += keys[i] > key;
    if (place >= MAX_CANDIDATES) return;
    long long at = (long long)image * rows + ~(unsigned)key;
    const float *box = boxes + 4 * at, *own = scores + at * classes;
    int best = best_class(own, classes);
    ranked[image * MAX_CANDIDATES + place] = {box[0], box[1], box[2], box[3], own[best], (float)best, 0.0f};
}

__device__ bool overlaps(const Object& a, const Object& b, float iou) {
    float width = fmaxf(fminf(a.x2, b.x2) - fmaxf(a.x1, b.x1), 0.0f);
    float height = fmaxf(fminf(a.y2, b.y2) - fmaxf(a.y1, b.y1), 0.0f);
    float shared = width * height;
    return shared > iou * ((a.x2 - a.x1) * (a.y2 - a.y1) + (b.x2 - b.x1) * (b.y2 - b.y1) - shared);
}

// Greedy suppression within each class, one block to an image. A box that a better one of another class covers is
// marked as a runner-up, for nms.demote. `objects` and `reports` are host memory. Clears the tally for next time.
extern "C" __global__ void suppress(const Object* ranked, const Settings* settings, Tally* tallies, Object* objects,
                                    Tally* reports) {
    __shared__ State states[MAX_CANDIDATES];
    int image = blockIdx.y, count = min(tallies[image].candidates, MAX_CANDIDATES), kept = 0;
    Settings own = settings[image];
    ranked += image * MAX_CANDIDATES;
    for (int i = threadIdx.x; i < count; i += blockDim.x) states[i] = KEPT;
    __syncthreads();
    for (int best = 0; best < count; best++) {
        State state = states[best];  // the same for all threads: only later entries change below
        if (state == BEATEN) continue;
        Object winner = ranked[best];
        winner.runner_up = state == RUNNER_UP;
        if (threadIdx.x == 0) objects[image * MAX_CANDIDATES + kept] = winner;
        kept++;
        for (int i = best + 1 + threadIdx.x; i < count; i += blockDim.x) {
            if (states[i] == BEATEN) continue;
            if (ranked[i].class_id == winner.class_id) {
                if (overlaps(winner, ranked[i], own.iou)) states[i] = BEATEN;
            } else if (state == KEPT && overlaps(winner, ranked[i], own.runner_up_iou)) {
                states[i] = RUNNER_UP;
            }
        }
        __syncthreads();
    }
    if (threadIdx.x == 0) {
        reports[image] = {tallies[image].candidates, tallies[image].not_finite, kept};
        tallies[image] = {0, 0, 0};
    }
}
