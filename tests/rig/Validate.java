import com.pixelmed.validate.DicomSRValidator;

/** PixelMed's own command takes one report, and spends seconds compiling its rules. A form feed ends each answer. */
class Validate {
    public static void main(String[] files) throws Exception {
        var validator = new DicomSRValidator();
        validator.setOptionCheckTemplateID(true);
        for (var file : files) {
            System.out.print(validator.validate(file) + "\f");
        }
    }
}
