// The phase search, with REAL as float. Follows common.cuh.

// Infinities and NaNs come out finite, which is harmless: estimate_shift discards those pairs' results.
__device__ inline float from_half(unsigned bits) {
    const unsigned exponent = bits >> 10 & 31, fraction = bits & 1023;
    const float size = exponent ? __uint_as_float((exponent + 112) << 23 | fraction << 13) : fraction / 16777216.0f;
    return bits >> 15 ? -size : size;
}

__device__ inline float load(const Image& image, int channel, int y, int x) {
    const char* at = locate(image, channel, y, x);
    switch (image.kind) {
        case BYTE: return *(const unsigned char*)at;
        case HALF: return from_half(*(const unsigned short*)at);
        case BFLOAT: return __uint_as_float((unsigned)*(const unsigned short*)at << 16);
        case FLOAT: return *(const float*)at;
        default: return (float)*(const double*)at;
    }
}

__device__ inline float luma(const Image& image, int y, int x) {
    if (image.channels == 1) return load(image, 0, y, x);
    return load(image, 0, y, x) + GREEN_WEIGHT * load(image, 1, y, x) + load(image, 2, y, x);
}

// Grid: (cells / BLOCK, planes). `tapers` holds the rows' taper, then the columns'.
extern "C" __global__ void pack_phase(const Plane* table, const float* tapers, real* planes, int height, int width) {
    const int cell = blockIdx.x * BLOCK + threadIdx.x;
    if (cell >= height * width) return;
    const Plane& plane = table[blockIdx.y];
    const Image image = plane.image;
    const int y = cell / width, x = cell % width;
    float value = 0.0f;
    if (y > 0 && y < plane.y.extent - 1 && x > 0 && x < plane.x.extent - 1) {
        const float around =
            (luma(image, y - 1, x) + luma(image, y + 1, x)) + (luma(image, y, x - 1) + luma(image, y, x + 1));
        value = (around - 4.0f * luma(image, y, x)) * (tapers[y] * tapers[plane.y.extent + x]);
    }
    planes[(i64)blockIdx.y * height * width + cell] = value;
}

// Grid: (bins / BLOCK, targets). Overwrites each target's spectrum. `low_pass` is laid out like `tapers`.
extern "C" __global__ void cross_phase(Complex* spectra, const float* low_pass, int height, int width, int guides) {
    const int across = width / 2 + 1, bins = height * across;
    const int bin = blockIdx.x * BLOCK + threadIdx.x;
    if (bin >= bins) return;
    const i64 pair = blockIdx.y, guide = gridDim.y + pair % guides;
    Complex& target = spectra[pair * bins + bin];
    const Complex product = cross(spectra[guide * bins + bin], target);
    const float size = hypotf((float)product.re, (float)product.im);
    const float gain = size == 0.0f ? 0.0f : low_pass[bin / across] * low_pass[height + bin % across] / size;
    target = {product.re * gain, product.im * gain};
}

struct Surface {
    const real* values;
    int height, width;

    __device__ float at(int y, int x) const { return fabsf((float)values[wrap(y, height) * width + wrap(x, width)]); }

    __device__ bool near(int cell, int y, int x) const {
        return wrap(cell / width - y + PEAK_RADIUS, height) <= 2 * PEAK_RADIUS &&
               wrap(cell % width - x + PEAK_RADIUS, width) <= 2 * PEAK_RADIUS;
    }
};

// Where the Gaussian through three samples peaks, from the middle one.
__device__ inline float vertex(float left, float middle, float right) {
    left = logf(fmaxf(left, LOG_FLOOR));
    middle = logf(fmaxf(middle, LOG_FLOOR));
    right = logf(fmaxf(right, LOG_FLOOR));
    const float bend = (middle - left) + (middle - right);
    return bend > 0.0f ? fminf(fmaxf(0.5f * (right - left) / bend, -0.5f), 0.5f) : 0.0f;
}

// Grid: (targets).
extern "C" __global__ void __launch_bounds__(BLOCK)
    pick_phase(const Plane* table, const real* tables, float* rows, int height, int width) {
    const Surface surface = {tables + (i64)blockIdx.x * height * width, height, width};
    const int reach_y = (int)table[blockIdx.x].y.reach, reach_x = (int)table[blockIdx.x].x.reach;
    const int across = 2 * reach_x + 1, shifts = (2 * reach_y + 1) * across;

    Best mine = no_shift();
    for (int index = threadIdx.x; index < shifts; index += BLOCK)
        mine = merge(mine, {surface.at(index / across - reach_y, index % across - reach_x), NOTHING, 0, index});
    const Best best = best_of_block(mine);
    const int y = best.index / across - reach_y, x = best.index % across - reach_x;
    const float peak = surface.at(y, x);

    // A higher neighbour is a rival too: it means that the true peak lies beyond max_shift.
    float highest = 0.0f;
    for (int cell = threadIdx.x; cell < height * width; cell += BLOCK) {
        const float value = fabsf((float)surface.values[cell]);
        if (value > highest && (value > peak || !surface.near(cell, y, x))) highest = value;
    }
    const float rival = (float)best_of_block({highest, NOTHING, 0, 0}).value;
    if (threadIdx.x != 0) return;

    const bool found = peak > 0.0f;
    float* row = rows + 4 * blockIdx.x;
    row[0] = found ? y + vertex(surface.at(y - 1, x), peak, surface.at(y + 1, x)) : 0.0f;
    row[1] = found ? x + vertex(surface.at(y, x - 1), peak, surface.at(y, x + 1)) : 0.0f;
    row[2] = found ? peak : 0.0f;
    row[3] = found ? fmaxf(peak - rival, 0.0f) : 0.0f;
}
