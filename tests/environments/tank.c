/* A tank with an inflow and a drain, for co-simulation by FMI 2 and FMI 3 alike.
 * With ONLY_ONCE, a second instance of the loaded library fails. A reset always crashes. */
#include <stdbool.h>
#include <stdlib.h>

enum { INFLOW, DRAIN, LEVEL, OUTFLOW, ALIVE, DUMP, MODE, STOP_AT, FAIL_AT, N_VARIABLES };
enum { OK, DISCARD = 2, ERROR = 3 };
typedef struct { double v[N_VARIABLES], time; } Tank;
static int alive, made;

static void *instantiate(void) {
#ifdef ONLY_ONCE
    if (made) return NULL;
#endif
    Tank *tank = calloc(1, sizeof(Tank));
    tank->v[DRAIN] = 0.3, tank->v[LEVEL] = tank->v[MODE] = 1;
    tank->v[STOP_AT] = tank->v[FAIL_AT] = 1e9;
    alive++, made++;
    return tank;
}

static double get(Tank *tank, unsigned at) {
    if (at == OUTFLOW) return tank->v[DRAIN] * tank->v[LEVEL];
    return at == ALIVE ? alive : tank->v[at];
}

static int advance(Tank *tank, double time, double seconds) {
    double *v = tank->v, net = v[MODE] * v[INFLOW] - (1 + v[DUMP]) * get(tank, OUTFLOW);
    if (time != tank->time || time >= v[FAIL_AT]) return ERROR;
    v[LEVEL] += 0.1 * seconds * net;
    tank->time += seconds;
    return tank->time >= v[STOP_AT] ? DISCARD : OK;
}

#define ACCESS(GET, SET, TYPE) \
    int GET(Tank *tank, const unsigned *at, size_t n, TYPE *values) { \
        for (size_t k = 0; k < n; k++) values[k] = get(tank, at[k]); \
        return OK; \
    } \
    int SET(Tank *tank, const unsigned *at, size_t n, const TYPE *values) { \
        for (size_t k = 0; k < n; k++) tank->v[at[k]] = values[k]; \
        return OK; \
    }
#define LIFE(FMI) \
    int FMI##EnterInitializationMode() { return OK; } \
    int FMI##ExitInitializationMode() { return OK; } \
    int FMI##Terminate() { return OK; } \
    int FMI##Reset() { abort(); } \
    void FMI##FreeInstance(Tank *tank) { alive--, free(tank); }

LIFE(fmi2)
ACCESS(fmi2GetReal, fmi2SetReal, double)
ACCESS(fmi2GetInteger, fmi2SetInteger, int)
ACCESS(fmi2GetBoolean, fmi2SetBoolean, int)
void *fmi2Instantiate() { return instantiate(); }
int fmi2SetupExperiment() { return OK; }
int fmi2DoStep(Tank *tank, double time, double seconds) { return advance(tank, time, seconds); }
int fmi2GetBooleanStatus(Tank *tank, int kind, int *value) {
    *value = kind == 3 && tank->time >= tank->v[STOP_AT];
    return OK;
}

LIFE(fmi3)
ACCESS(fmi3GetFloat64, fmi3SetFloat64, double)
ACCESS(fmi3GetInt32, fmi3SetInt32, int)
ACCESS(fmi3GetInt64, fmi3SetInt64, long long)
ACCESS(fmi3GetBoolean, fmi3SetBoolean, bool)
void *fmi3InstantiateCoSimulation() { return instantiate(); }
int fmi3DoStep(Tank *tank, double time, double seconds, bool keeps_state, bool *event, bool *stop) {
    int status = advance(tank, time, seconds);
    *stop = status == DISCARD;
    return *stop ? OK : status;
}
