# cython: wraparound=False
"""Expression nodes with control flow: logical operators, conditionals, fallbacks and variable bindings."""

cimport cython

from streamflow._core.base.buffer cimport Buffer
from streamflow._core.expressions.evaluator cimport FUEL_PER_ERROR, Frame, Node, Predicate, consume_fuel
from streamflow._core.values.values cimport ABSENT, EvalError, LimitError, Optional, get_type_name


@cython.final
cdef class Junction(Predicate):
    """Evaluates `||` if `decisive` is true, else `&&`.

    A term equal to `decisive` determines the result even if an earlier term raised EvalError, as CEL requires.
    """

    cdef readonly tuple terms
    cdef readonly bint decisive

    def __init__(self, terms, bint decisive):
        self.terms = tuple([<Node?>term for term in terms])
        self.decisive = decisive

    @cython.boundscheck(False)
    cdef bint test(self, Frame frame) except -1:
        cdef Py_ssize_t i = 0
        try:
            for i in range(len(self.terms)):
                if (<Node>self.terms[i]).test(frame) == self.decisive:
                    return self.decisive
        except LimitError:
            raise
        except EvalError:
            if self.has_decisive_term_after(frame, i):
                return self.decisive
            raise
        return not self.decisive

    cdef bint has_decisive_term_after(self, Frame frame, Py_ssize_t failed_index) except -1:
        for term in self.terms[failed_index + 1:]:
            consume_fuel(frame, FUEL_PER_ERROR)
            try:
                if (<Node>term).test(frame) == self.decisive:
                    return True
            except LimitError:
                raise
            except EvalError:
                pass
        return False


@cython.final
cdef class Not(Predicate):
    cdef Node operand

    def __init__(self, Node operand not None):
        self.operand = operand

    cdef bint test(self, Frame frame) except -1:
        return not self.operand.test(frame)


@cython.final
cdef class Conditional(Node):
    cdef Node condition
    cdef Node then
    cdef Node otherwise

    def __init__(self, Node condition not None, Node then not None, Node otherwise not None):
        self.condition = condition
        self.then = then
        self.otherwise = otherwise

    cdef inline Node select_branch(self, Frame frame):
        return self.then if self.condition.test(frame) else self.otherwise

    cdef object eval(self, Frame frame):
        return self.select_branch(frame).eval(frame)

    cdef bint test(self, Frame frame) except -1:
        return self.select_branch(frame).test(frame)

    cdef int write_json(self, Frame frame, Buffer out, Py_ssize_t limit) except -1:
        return self.select_branch(frame).write_json(frame, out, limit)


@cython.final
cdef class OrElse(Node):
    """Evaluates `operand`, and falls back to `default` if it raises EvalError or returns ABSENT."""

    cdef Node operand
    cdef Node default

    def __init__(self, Node operand not None, Node default not None):
        self.operand = operand
        self.default = default

    cdef object eval(self, Frame frame):
        try:
            value = self.operand.eval(frame)
            if value is not ABSENT:
                return value
        except LimitError:
            raise
        except EvalError:
            consume_fuel(frame, FUEL_PER_ERROR)
        return self.default.eval(frame)


@cython.final
cdef class OptionalOr(Node):
    """Evaluates `operand.orValue(default)` if `unwrap` is true, else `operand.or(default)`."""

    cdef Node operand
    cdef Node default
    cdef bint unwrap

    def __init__(self, Node operand not None, Node default not None, bint unwrap):
        self.operand = operand
        self.default = default
        self.unwrap = unwrap

    cdef object eval(self, Frame frame):
        cdef Optional optional = self.require_optional(self.operand.eval(frame))
        if optional.value is not ABSENT:
            return optional.value if self.unwrap else optional
        value = self.default.eval(frame)
        return value if self.unwrap else self.require_optional(value)

    cdef Optional require_optional(self, object value):
        if type(value) is not Optional:
            raise EvalError(f"{'orValue' if self.unwrap else 'or'} needs an optional, not {get_type_name(value)}")
        return <Optional>value


@cython.final
cdef class Bind(Node):
    """Stores `value` in `slot` while `body` is evaluated.

    If `deferred` is true, an EvalError from `value` is stored instead, and `Reraise` raises it on access.
    """

    cdef Py_ssize_t slot
    cdef Node value
    cdef Node body
    cdef bint deferred

    def __init__(self, Py_ssize_t slot, Node value not None, Node body not None, bint deferred):
        self.slot = slot
        self.value = value
        self.body = body
        self.deferred = deferred

    cdef int bind_slot(self, Frame frame) except -1:
        try:
            frame.slots[self.slot] = self.value.eval(frame)
        except EvalError as error:
            if not self.deferred or isinstance(error, LimitError):
                raise
            consume_fuel(frame, FUEL_PER_ERROR)
            frame.slots[self.slot] = error
        return 0

    cdef object eval(self, Frame frame):
        self.bind_slot(frame)
        try:
            return self.body.eval(frame)
        finally:
            frame.slots[self.slot] = ABSENT

    cdef int write_json(self, Frame frame, Buffer out, Py_ssize_t limit) except -1:
        self.bind_slot(frame)
        try:
            return self.body.write_json(frame, out, limit)
        finally:
            frame.slots[self.slot] = ABSENT


@cython.final
cdef class Reraise(Node):
    """Reads the slot of a deferred `Bind`, and raises the stored error if there is one."""

    cdef Py_ssize_t slot

    def __init__(self, Py_ssize_t slot):
        self.slot = slot

    cdef object eval(self, Frame frame):
        value = frame.slots[self.slot]
        if isinstance(value, EvalError):
            raise value.with_traceback(None)
        return value
