"""Turns the text of one kernel's PTX into the array of `Op`s that machine.h describes."""

import re
from pathlib import Path
from typing import NamedTuple

from gpu.ptx.library import enum, struct

Op = struct("Op")
CODE, MODE = enum("Code"), enum("Mode")
SPECIAL_REGISTERS = [f"%{name.replace('_', '.')}" for name in enum("Special")]
GRID_REGISTERS = ["%nctaid.x", "%nctaid.y", "%nctaid.z", "%ntid.x"]
UNUSED = "_"
# These need no decoding beyond their name, type and operands.
SIMPLE = re.compile(
    "mov|cvt|add|sub|div|rem|min|max|neg|abs|and|or|xor|not|shl|shr|bfe|bfi|prmt|lop3|popc|clz|brev|selp|ret|trap"
)
FLOAT_OPERATIONS = re.compile("add|sub|mul|fma|div|min|max|neg|abs|setp|cvt")
TYPE = re.compile(r"[bsu](8|16|32|64)|f32|pred")
# Qualifiers that change nothing here: caching, memory order, and the default rounding.
IGNORED = re.compile(
    r"uni|sync|aligned|nc|c[agsv]|volatile|relaxed|acq_rel|acquire|release|gpu|cta|sys|L[12]::\w+|rn|full"
)


class Statement(NamedTuple):
    text: str
    place: str  # the file and line of the Triton source


class Instruction:
    """A statement such as `@!%p1 ld.global.v2.b32 {%r1, %r2}, [%rd1 + 8]`, taken apart.

    Decoding uses up the `qualifiers`. One that is left over is one that the executor does not know.
    """

    def __init__(self, text):
        negated, self.guard, opcode, operands = re.fullmatch(r"(?:@(!?)(\S+) )?(\S+) ?(.*)", text).groups()
        self.name, *words = opcode.replace("::cta", "").split(".")
        self.types = [word for word in words if TYPE.fullmatch(word)] or ["b32"]
        self.qualifiers = [word for word in words if not TYPE.fullmatch(word) and not IGNORED.fullmatch(word)]
        groups = re.findall(r"{.*?}|\[.*?]|[^,]+", operands.replace(" ", ""))
        self.targets, *others = [group.strip("{}[]").split(",") for group in groups] or [[]]
        self.sources = [operand for group in others for operand in group]
        self.members = "-1"
        self.op = Op(negated=bool(negated))
        self.op.bits, self.op.sign = _size_and_sign(self.types[-1])
        self.op.to_bits, self.op.to_sign = _size_and_sign(self.types[0])

    def decode(self, labels):
        """Fills in all of `op` but its registers."""
        if self.name in ("ld", "st", "atom", "red", "ldmatrix", "stmatrix"):
            code = self._memory()
        elif self.name in ("bra", "bar", "barrier"):
            code = self._control(labels)
        elif "f32" in self.types and FLOAT_OPERATIONS.fullmatch(self.name):
            code = self._float()
        else:
            code = self._integer()
        if self.qualifiers:
            raise KeyError(self.qualifiers)
        self.op.code = CODE[code]

    def _memory(self):
        op, name = self.op, self.name
        if name in ("st", "red", "stmatrix"):
            self.targets, self.sources = [], self.targets + self.sources
        self.sources[0], _, offset = self.sources[0].partition("+")
        op.offset, op.count = int(offset or "0", 0), max(len(self.targets), len(self.sources) - 1)
        self.qualifiers = [word for word in self.qualifiers if not re.fullmatch(r"[vx][124]|m8n8", word)]
        space = self.qualifiers.pop(0)
        if space == "param" and not op.offset and op.count == 1:
            return "cvt"
        op.mode = MODE[space]
        if name in ("atom", "red") and "f32" not in self.types:
            op.inner = CODE[self.qualifiers.pop()]
            return "atom"
        return name

    def _control(self, labels):
        (operand,), self.targets = self.targets, []
        if self.name == "bra":
            self.op.offset = labels[operand]
            return "bra"
        if self.qualifiers == ["warp"]:
            self.members, self.qualifiers = operand, []
            return "warp_barrier"
        if operand != "0" or self.sources:
            raise KeyError("a named barrier")
        return "barrier"

    def _float(self):
        if self.name == "cvt" and self.types[-1] != "f32":
            return "to_float"
        if self.name == "cvt" and self.types[0] != "f32":
            self.qualifiers.remove("rzi")
            return "from_float"
        if self.name == "cvt":
            raise KeyError("rounding to a whole float")
        if self.name == "setp":
            self.op.mode = MODE[self.qualifiers.pop()]
        self.op.inner = CODE["mad" if self.name == "fma" else self.name]
        return "float"

    def _integer(self):
        op, name, qualifiers = self.op, self.name, self.qualifiers
        if name == "mov" and len(self.targets + self.sources) > 2:
            op.count = max(len(self.targets), len(self.sources))
            return "unpack" if len(self.targets) > 1 else "pack"
        if name in ("add", "min", "max") and qualifiers in (["s16x2"], ["u16x2"]):
            op.inner, op.bits, op.sign = CODE[name], 16, qualifiers.pop() == "s16x2"
            return "halves"
        if name in ("mul", "mad"):
            self.sources = [*self.sources, "0"][:3]
            return {"lo": "mad", "wide": "mad", "hi": "mulhi"}[qualifiers.pop()]
        if name in ("shfl", "vote", "redux"):
            self.members = self.sources.pop()
        if name == "shf":
            op.inner = MODE[qualifiers.pop()]
        if name == "redux":
            op.inner = CODE[qualifiers.pop()]
        elif name in ("shf", "setp", "shfl", "vote", "bfind"):
            op.mode = MODE[qualifiers.pop(0) if qualifiers else "plain"]
        elif not SIMPLE.fullmatch(name):
            raise KeyError(name)
        return name


def _size_and_sign(type_name):
    return 1 if type_name == "pred" else int(type_name[1:]), type_name[0] == "s"


def _literal(operand):
    """The bits of a literal, or None for any other operand."""
    if operand == "global_smem":
        return enum("Constant")["shared_base"]
    if re.fullmatch(r"0f[0-9a-fA-F]{8}", operand):
        return int(operand[2:], 16)
    if re.fullmatch(r"-?(0x[0-9a-fA-F]+|0|[1-9]\d*)U?", operand):
        return int(operand.rstrip("U"), 0)
    return None


class Program:
    """`registers` numbers every operand, and `literals` has the values of those that are constants."""

    def __init__(self, ptx):
        # Line numbers inside inline assembly count its own lines, not the source's.
        text = re.sub(r"(?s)// begin inline asm.*?// end", lambda asm: re.sub(r"\.loc.*", "", asm[0]), ptx)
        text = re.sub(r"//.*", "", text)
        files = {number: Path(name).name for number, name in re.findall(r'\.file\s+(\d+)\s+"(.*?)"', text)}
        entry = re.search(r"(?s)\.entry (\w+)\((.*?)\).*?{(.*?)\n}\s*(?:\.file|\.section|\Z)", text)
        self.name, self.parameters = entry[1], re.findall(r"(\w+)\s*(?:,|$)", entry[2].strip())
        self.registers = {name: number for number, name in enumerate(SPECIAL_REGISTERS)}
        self.literals, self.statements, self._labels = {}, [], {}
        self._declared = {UNUSED, *SPECIAL_REGISTERS, *GRID_REGISTERS, *self.parameters}
        self._read_statements(entry[3], files)
        self.ops = (Op * len(self.statements))(*map(self._decode, self.statements))

    def _read_statements(self, body, files):
        place = "?"
        for line in body.splitlines():
            if location := re.match(r"\s*\.loc\s+(\d+) (\d+)", line):
                place = f"{files.get(location[1])}:{location[2]}"
                continue
            for text in filter(None, (part.strip().lstrip("{} \t") for part in line.split(";"))):
                if text.endswith(":"):
                    if text[:-1] in self._labels:
                        raise NotImplementedError(f"{self.name} has the label {text} twice")
                    self._labels[text[:-1]] = len(self.statements)
                elif text.startswith(".reg"):
                    self._declared.update(re.findall(r"[\s,](%?[a-zA-Z_]\w*)", text))
                elif not text.startswith(".pragma"):
                    self.statements.append(Statement(" ".join(text.split()), place))
        # For a kernel that runs off its end.
        self.statements.append(Statement("trap", place))

    def _decode(self, statement):
        try:
            instruction = Instruction(statement.text)
            instruction.decode(self._labels)
            op = instruction.op
            op.guard = self._register(instruction.guard) if instruction.guard else -1
            op.members = self._register(instruction.members)
            for slots, operands in ((op.targets, instruction.targets), (op.sources, instruction.sources)):
                slots[:] = list(map(self._register, operands + [UNUSED] * (len(slots) - len(operands))))
        except (KeyError, ValueError, IndexError) as error:
            raise NotImplementedError(f"{self.name} at {statement.place}: {statement.text}") from error
        return op

    def _register(self, operand):
        if operand not in self.registers:
            if (value := _literal(operand)) is not None:
                self.literals[operand] = value
            # `.reg .b32 %r<9>` declares %r0 to %r8.
            elif self._declared.isdisjoint((operand, operand.rstrip("0123456789"))):
                raise KeyError(operand)
            self.registers[operand] = len(self.registers)
        return self.registers[operand]
