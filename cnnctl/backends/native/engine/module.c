// The Python face of the engine; _engine.pyi describes each function.
#include <Python.h>

#include <stdlib.h>
#include <string.h>

#include "program.h"

// A program, with the Python memory that it holds on to.
typedef struct {
    Program program;
    Py_buffer (*views)[OPERAND_COUNT + 1]; // per instruction; the last holds the samples
    Py_buffer simulation;
    bool busy;
} Holder;

static bool fail(const char *problem, const char *name) {
    if (!PyErr_Occurred())
        PyErr_Format(PyExc_ValueError, "%s: %s", problem, name ? name : "");
    return false;
}

// Py_RETURN_NONE takes no reference in later Pythons' headers, though 3.11 needs one.
static PyObject *none(void) { return Py_NewRef(Py_None); }

static const char *text(PyObject *string) { return PyUnicode_AsUTF8AndSize(string, NULL); }

static const Variant *find_variant(const char *name) {
    for (const Variant *const *each = usable_variants(); *each; each++)
        if (!strcmp((*each)->name, name))
            return *each;
    fail("this processor has no such variant", name);
    return NULL;
}

// Reads (primitive, settings, operands) and plans the call. `operands` is left for the caller.
static bool read_call(Call *call, const Variant *variant, PyObject *tuple, PyObject **operands) {
    const char *primitive, *name;
    PyObject *settings, *key, *value;
    if (!PyArg_ParseTuple(tuple, "sO!O!", &primitive, &PyDict_Type, &settings, &PyDict_Type,
                          operands))
        return false;
    for (Py_ssize_t position = 0; PyDict_Next(settings, &position, &key, &value);) {
        bool known = (name = text(key)) &&
                     (PyUnicode_Check(value) ? text(value) && set_choice(call, name, text(value))
                                             : set_number(call, name, PyFloat_AsDouble(value)));
        if (!known || PyErr_Occurred())
            return fail("unknown setting", name);
    }
    for (Py_ssize_t position = 0; PyDict_Next(*operands, &position, &key, &value);) {
        if (!(name = text(key)) || find_operand(name) < 0)
            return fail("unknown operand", name);
        set_operand(call, find_operand(name), call); // present, but not yet placed
    }
    return plan_call(call, variant, primitive) || fail("unknown primitive", primitive);
}

// Points each operand at its memory, which must cover all that the plan says it will touch.
static bool place_operands(Holder *holder, int64_t index, int64_t rows, PyObject *operands) {
    const Program *program = &holder->program;
    Instruction *instruction = &program->instructions[index];
    bool streamed = instruction->stream_end;
    if (instruction->call.capacity != rows ||
        instruction->call.threads != (streamed ? 1 : thread_pool_threads(program->pool)))
        return fail("planned for other rows or threads", instruction->call.algorithm->primitive);
    for (int each = 0; each < OPERAND_COUNT; each++) {
        PyObject *tuple = PyDict_GetItemString(operands, operand_names[each]);
        int64_t need = needed_bytes(&instruction->call, each);
        if (streamed && !strcmp(operand_names[each], "partials"))
            need = (program->capacity + rows - 1) / rows * piece_elements(&instruction->call) *
                   (int64_t)sizeof(Element);
        if (!tuple != !need)
            return fail(tuple ? "unexpected operand" : "missing operand", operand_names[each]);
        if (!tuple)
            continue;
        Py_buffer *view = &holder->views[index][each];
        int64_t *per_row = &instruction->row_strides[each],
                *per_thread = &instruction->thread_strides[each];
        int cold;
        if (!PyArg_ParseTuple(tuple, "w*LLp", view, per_row, per_thread, &cold))
            return false;
        if (cold)
            instruction->cold[instruction->cold_count++] = each;
        int64_t reach = need + (program->capacity - rows) * *per_row +
                        (thread_pool_threads(program->pool) - 1) * *per_thread;
        if (*per_row < 0 || *per_thread < 0 || (*per_row && *per_row * rows != need) ||
            view->len < reach + SLACK)
            return fail("operand of the wrong size", operand_names[each]);
        set_operand(&instruction->call, each, view->buf);
    }
    return true;
}

// Marks the instructions of each (first, end, rows), and notes their rows in `capacity`.
static bool read_streams(Program *program, PyObject *streams) {
    for (Py_ssize_t each = 0, earliest = 0; each < PyList_Size(streams); each++) {
        int64_t first, end, rows;
        if (!PyArg_Parse(PyList_GetItem(streams, each), "(LLL)", &first, &end, &rows))
            return false;
        if (first < earliest || end <= first || end > program->count || rows < 1 ||
            rows > program->capacity)
            return fail("out of range", "a stream");
        for (earliest = end; first < end; first++) {
            program->instructions[first].stream_end = end;
            program->instructions[first].call.capacity = rows;
        }
    }
    return true;
}

static void release(PyObject *capsule) {
    Holder *holder = PyCapsule_GetPointer(capsule, "program");
    if (holder->program.pool)
        thread_pool_destroy(holder->program.pool);
    for (int64_t index = 0; holder->views && index < holder->program.count; index++)
        for (int each = 0; each <= OPERAND_COUNT; each++)
            PyBuffer_Release(&holder->views[index][each]);
    PyBuffer_Release(&holder->simulation);
    free(holder->views);
    free(holder->program.instructions);
    free(holder);
}

static Holder *idle_holder(PyObject *capsule) {
    Holder *holder = PyCapsule_GetPointer(capsule, "program");
    if (holder && holder->busy) {
        PyErr_SetString(PyExc_RuntimeError, "another thread is running this program");
        return NULL;
    }
    return holder;
}

// Appends `item` and gives up the reference to it.
static bool append(PyObject *list, PyObject *item) {
    bool appended = item && !PyList_Append(list, item);
    Py_XDECREF(item);
    return appended;
}

static PyObject *variants(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    PyObject *names = PyList_New(0);
    for (const Variant *const *each = usable_variants(); names && *each; each++)
        if (!append(names, PyUnicode_FromString((*each)->name)))
            Py_CLEAR(names);
    return names;
}

static PyObject *gains(PyObject *Py_UNUSED(module), PyObject *name) {
    const Variant *variant = text(name) ? find_variant(text(name)) : NULL;
    return variant ? PyBool_FromLong(gains_by_bfloat16(variant)) : NULL;
}

static PyObject *plan(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *name;
    const Variant *variant;
    PyObject *tuple, *operands;
    Call call = {0};
    if (!PyArg_ParseTuple(arguments, "sO!", &name, &PyTuple_Type, &tuple) ||
        !(variant = find_variant(name)) || !read_call(&call, variant, tuple, &operands))
        return NULL;
    PyObject *scratch = PyList_New(0);
    for (int each = FIRST_SCRATCH; scratch && each < OPERAND_COUNT; each++)
        if (needed_bytes(&call, each) &&
            !append(scratch, Py_BuildValue("sL", operand_names[each], needed_bytes(&call, each))))
            Py_CLEAR(scratch);
    return Py_BuildValue("sN", call.algorithm->name, scratch);
}

static PyObject *build(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *name;
    const Variant *variant;
    int threads;
    PyObject *streams, *calls, *operands;
    Program shape = {0};
    if (!PyArg_ParseTuple(arguments, "siLO!O!", &name, &threads, &shape.capacity, &PyList_Type,
                          &streams, &PyList_Type, &calls) ||
        !(variant = shape.variant = find_variant(name)))
        return NULL;
    if (threads < 1 || shape.capacity < 1)
        return PyErr_Format(PyExc_ValueError, "threads and rows must be positive");
    Holder *holder = calloc(1, sizeof(Holder));
    PyObject *capsule = holder ? PyCapsule_New(holder, "program", release) : NULL;
    if (!capsule) {
        free(holder);
        return PyErr_NoMemory();
    }
    Program *program = &holder->program;
    *program = shape;
    program->count = PyList_Size(calls);
    program->instructions = calloc(program->count + 1, sizeof(Instruction));
    program->pool = thread_pool_create(threads);
    holder->views = calloc(program->count + 1, sizeof(*holder->views));
    bool good = (program->instructions && program->pool && holder->views) || PyErr_NoMemory();
    good = good && read_streams(program, streams);
    for (int64_t index = 0; good && index < program->count; index++) {
        Instruction *instruction = &program->instructions[index];
        int64_t rows = instruction->stream_end ? instruction->call.capacity : program->capacity;
        good = read_call(&instruction->call, variant, PyList_GetItem(calls, index), &operands) &&
               place_operands(holder, index, rows, operands);
    }
    if (!good)
        Py_CLEAR(capsule);
    return capsule;
}

static PyObject *bind(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *capsule;
    Py_ssize_t index;
    Py_buffer samples;
    if (!PyArg_ParseTuple(arguments, "Ony*", &capsule, &index, &samples))
        return NULL;
    Holder *holder = idle_holder(capsule);
    if (!holder || index < 0 || index >= holder->program.count) {
        PyBuffer_Release(&samples);
        return holder ? PyErr_Format(PyExc_ValueError, "no instruction %zd", index) : NULL;
    }
    PyBuffer_Release(&holder->views[index][OPERAND_COUNT]);
    holder->views[index][OPERAND_COUNT] = samples;
    holder->program.instructions[index].call.samples = samples.buf;
    holder->program.instructions[index].call.sample_bytes = samples.len;
    return none();
}

static PyObject *pack(PyObject *Py_UNUSED(module), PyObject *capsule) {
    Holder *holder = idle_holder(capsule);
    if (!holder)
        return NULL;
    program_pack(&holder->program);
    return none();
}

static PyObject *run(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *capsule;
    int64_t first, end;
    Step step = {0};
    Py_buffer seconds = {0};
    if (!PyArg_ParseTuple(arguments, "OLL(LLdLL)|w*", &capsule, &first, &end, &step.rows,
                          &step.number, &step.learning_rate, &step.position, &step.global_rows,
                          &seconds))
        return NULL;
    Holder *holder = idle_holder(capsule);
    const Program *program = holder ? &holder->program : NULL;
    bool good = program && first >= 0 && end <= program->count && step.rows >= 0 &&
                step.rows <= program->capacity &&
                (!seconds.obj || seconds.len >= program->count * (int64_t)sizeof(double));
    if (good) {
        holder->busy = true;
        PyThreadState *state = PyEval_SaveThread();
        good = program_run(program, first, end, step, seconds.buf);
        PyEval_RestoreThread(state);
        holder->busy = false;
    }
    PyBuffer_Release(&seconds);
    if (good)
        return none();
    return holder ? PyErr_Format(PyExc_IndexError, "rows, sections or indices out of range") : NULL;
}

static PyObject *burn(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *name;
    const Variant *variant;
    int64_t repeats;
    if (!PyArg_ParseTuple(arguments, "sL", &name, &repeats) || !(variant = find_variant(name)))
        return NULL;
    PyThreadState *state = PyEval_SaveThread();
    double start = seconds_now(), flops = variant->burn(repeats);
    double rate = flops / (seconds_now() - start);
    PyEval_RestoreThread(state);
    return PyFloat_FromDouble(rate);
}

static PyObject *simulate(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *capsule;
    Py_buffer simulation;
    if (!PyArg_ParseTuple(arguments, "Ow*", &capsule, &simulation))
        return NULL;
    Holder *holder = idle_holder(capsule);
    if (!holder || simulation.len != sizeof(Simulation)) {
        PyBuffer_Release(&simulation);
        return holder ? PyErr_Format(PyExc_ValueError, "a simulation of the wrong size") : NULL;
    }
    PyBuffer_Release(&holder->simulation);
    holder->simulation = simulation;
    thread_pool_simulate(holder->program.pool, simulation.buf);
    return none();
}

static PyObject *cache_size(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    return PyLong_FromLongLong(cache_bytes());
}

static PyObject *cpu_seconds(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    return PyFloat_FromDouble(thread_seconds());
}

static PyObject *barrier_seconds(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    return PyFloat_FromDouble(measure_barrier());
}

static PyMethodDef functions[] = {
    {"variants", variants, METH_NOARGS, NULL},
    {"gains_by_bfloat16", gains, METH_O, NULL},
    {"plan", plan, METH_VARARGS, NULL},
    {"build", build, METH_VARARGS, NULL},
    {"bind", bind, METH_VARARGS, NULL},
    {"pack", pack, METH_O, NULL},
    {"run", run, METH_VARARGS, NULL},
    {"burn", burn, METH_VARARGS, NULL},
    {"cache_bytes", cache_size, METH_NOARGS, NULL},
    {"simulate", simulate, METH_VARARGS, NULL},
    {"thread_seconds", cpu_seconds, METH_NOARGS, NULL},
    {"barrier_seconds", barrier_seconds, METH_NOARGS, NULL},
    {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_engine",
                                 .m_methods = functions};

PyMODINIT_FUNC PyInit__engine(void) { return PyModuleDef_Init(&definition); }
