// A region of an image onto its canvas, as geometry.render does it. PAD_VALUE is defined by the loader.

// The source pixels along one axis that an output pixel draws on, and their weights.
struct Footprint {
    float start, end;
    int first, last;

    // Averaging takes the pixel's area. A window of one source pixel is bilinear.
    __device__ Footprint(int index, int source, int resized, bool averages) {
        float scale = (float)source / resized;
        float half = averages ? scale / 2 : 0.5f;
        float centre = (index + 0.5f) * scale;
        start = fmaxf(centre - half, 0.0f);
        end = fminf(centre + half, (float)source);
        first = (int)start;
        last = min((int)ceilf(end), source) - 1;
    }

    __device__ float weight(int at) const { return (fminf(end, at + 1.0f) - fmaxf(start, (float)at)) / (end - start); }
};

// `origin` is the region's top left pixel, and the steps are in bytes: negative or swapped, they turn the image.
extern "C" __global__ void render(const unsigned char* origin, long long step_x, long long step_y, int width, int height,
                                  unsigned char* canvas, int resized_width, int resized_height, int canvas_width,
                                  int canvas_height, int averages) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= canvas_width || y >= canvas_height) return;
    unsigned char* out = canvas + 3 * (y * canvas_width + x);
    if (x >= resized_width || y >= resized_height) {
        out[0] = out[1] = out[2] = PAD_VALUE;
        return;
    }
    Footprint across(x, width, resized_width, averages), down(y, height, resized_height, averages);
    float sum[3] = {0.5f, 0.5f, 0.5f};  // so that the cast rounds
    for (int row = down.first; row <= down.last; row++) {
        float row_weight = down.weight(row);
        for (int column = across.first; column <= across.last; column++) {
            const unsigned char* pixel = origin + row * step_y + column * step_x;
            float weight = row_weight * across.weight(column);
            for (int channel = 0; channel < 3; channel++) sum[channel] += weight * pixel[channel];
        }
    }
    for (int channel = 0; channel < 3; channel++) out[channel] = (unsigned char)fminf(sum[channel], 255.0f);
}
